// peak_probe LOADER CACHE PROGRAM [DATA]: runs each method once with ExecuTorch's Module, in the order of their names and
// on their largest inputs. Prints how far the peak of resident memory grew.
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/platform/runtime.h>
#include <malloc.h>

#include <cstdio>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <vector>

// The wheel has this library, but not its header.
namespace executorch::extension::threadpool {
struct ThreadPool {
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool

using namespace executorch::extension;
using namespace executorch::runtime;

long status_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);)
    if (line.rfind(key, 0) == 0) return std::stol(line.substr(key.size())) * 1024;
  return 0;
}

// The runtime's code is paged in beforehand, so that it is no part of the growth.
void page_in_libraries() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    unsigned long start, end;
    char access;
    if (sscanf(line.c_str(), "%lx-%lx %c", &start, &end, &access) == 3 && access == 'r' && line.find(".so") != line.npos)
      for (auto at = start; at < end; at += 4096) *reinterpret_cast<volatile char*>(at);
  }
}

int main(int count, char** words) {
  runtime_init();
  threadpool::get_threadpool()->_unsafe_reset_threadpool(1);
  BackendOptions<1> options;
  options.set_option("weight_cache_enabled", words[2] == std::string("1"));
  if (set_option("XnnpackBackend", options.view()) != Error::Ok) return 1;
  const std::map<std::string, Module::LoadMode> modes{
      {"file", Module::LoadMode::File}, {"mmap", Module::LoadMode::Mmap}, {"mlock", Module::LoadMode::MmapUseMlock}};
  page_in_libraries();
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";
  const long before = status_bytes("VmRSS:");

  Module module(words[3], std::vector<std::string>(words + 4, words + count), modes.at(words[1]));
  const auto unordered = module.method_names().get();
  const std::set<std::string> names(unordered.begin(), unordered.end());
  for (const auto& name : names) {
    const auto meta = module.method_meta(name).get();
    std::vector<TensorPtr> tensors;
    for (size_t at = 0; at < meta.num_inputs(); at++) {
      const auto info = meta.input_tensor_meta(at).get();
      tensors.push_back(zeros({info.sizes().begin(), info.sizes().end()}, info.scalar_type()));
    }
    if (!module.execute(name, std::vector<EValue>(tensors.begin(), tensors.end())).ok()) return 3;
  }
  printf("%ld\n", status_bytes("VmHWM:") - before);
}
