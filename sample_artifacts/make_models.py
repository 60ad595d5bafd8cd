"""Remake the samples of real architectures: python make_models.py FOLDER

It needs executorch 1.5.1, torch 2.13.0, torchao 0.18.0, transformers 5 and lowerlens. Weights are random but seeded.
Traces are real measurements, so their times differ on every run. The models are tiny because all samples together stay
under 5 MB.
"""

import gzip
import itertools
import math
import multiprocessing
import os
import re
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import executorch.kernels.quantized  # noqa: F401
import torch
import transformers
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from executorch.examples.models.llama import llama_transformer, model_args
from executorch.examples.models.llama.source_transformation import custom_kv_cache, sdpa
from executorch.exir.passes import MemoryPlanningPass
from executorch.extension.llm.export.export_passes import RemoveRedundantTransposes
from executorch.extension.pybindings import portable_lib
from torch import nn
from torchao import quantization
from torchao.quantization.pt2e import quantize_pt2e
from torchao.utils import unwrap_tensor_subclass

import lowerlens as ll

PROMPT, STEPS, CONTEXT = 48, 24, 128
Run = tuple[torch.Tensor, ...]


class Encoder(nn.Module):
    def __init__(self, width: int, layers: int, words: int, positions: int) -> None:
        super().__init__()
        sizes = {
            "hidden_size": width,
            "intermediate_size": 4 * width,
            "max_position_embeddings": positions,
            "vocab_size": words,
        }
        config = transformers.BertConfig(num_hidden_layers=layers, num_attention_heads=4, **sizes)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.bert(tokens, mask).last_hidden_state


class Decoder(nn.Module):
    """ExecuTorch's own Llama, with its custom ops for attention and the cache."""

    def __init__(self) -> None:
        super().__init__()
        sizes = {"dim": 64, "hidden_dim": 128, "vocab_size": 256, "max_seq_len": 64, "max_context_len": CONTEXT}
        args = model_args.ModelArgs(
            n_layers=3, n_heads=4, n_kv_heads=2, use_kv_cache=True, enable_dynamic_shape=True, max_batch_size=1, **sizes
        )
        plain = llama_transformer.construct_transformer(args)
        self.llama = sdpa.replace_sdpa_with_custom_op(custom_kv_cache.replace_kv_cache_with_custom_kv_cache(plain))

    def forward(self, tokens: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        return self.llama(tokens, {"input_pos": position})


def as_if_trained(model: nn.Module) -> nn.Module:
    """Fresh biases and norms are all alike, and the exporter would store them once."""
    for parameter in model.eval().requires_grad_(False).parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.02)
    return model


def dynamic_int8(model: nn.Module, inputs: Run) -> nn.Module:
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    quantizer.transform_for_annotation = lambda graph: graph  # This pass breaks the mask's integer scalars.
    observed = quantize_pt2e.prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)
    observed(*inputs)
    return quantize_pt2e.convert_pt2e(observed)


def four_bit(model: nn.Module) -> nn.Module:
    table = quantization.IntxWeightOnlyConfig(torch.int8, quantization.PerAxis(0))
    quantization.quantize_(model, table, lambda module, _: isinstance(module, nn.Embedding))
    quantization.quantize_(
        model, quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, quantization.PerGroup(32))
    )
    unwrap_tensor_subclass(model)
    return model


def export(path: Path, graph: torch.export.ExportedProgram, constants: dict[str, int] | None = None) -> None:
    lenient = exir.EdgeCompileConfig(_check_ir_validity=False)
    edge = exir.to_edge_transform_and_lower(
        graph,
        partitioner=[XnnpackPartitioner()],
        compile_config=lenient,
        constant_methods=constants,
        generate_etrecord=True,
    )
    config = exir.ExecutorchBackendConfig(
        memory_planning_pass=MemoryPlanningPass(alloc_graph_input=False), do_quant_fusion_and_const_prop=bool(constants)
    )
    program = edge.to_executorch(config)
    path.write_bytes(program.buffer)
    with tempfile.NamedTemporaryFile() as whole:
        program.get_etrecord().save(whole.name)
        slim(Path(whole.name), path.with_suffix(".etrecord"))


def slim(whole: Path, path: Path) -> None:
    """Keep the edge graph and the maps, compressed, with paths made relative. The rest is mostly pickled weights."""
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as kept:
        for name in source.namelist():
            if not re.search("^exported_program|_state_dict$|_constants$|_example_inputs$", name):
                kept.writestr(name, re.sub(rb'(?<=File \\")(?:[^"]*site-packages/|/[^"]*/)', b"", source.read(name)))


def record(program: Path, runs: list[Run], suffix: str = ".etdp.gz") -> None:
    """The fastest of several tries, because a shared machine disturbs most."""
    portable_lib._unsafe_reset_threadpool(1)
    tries = []
    for _ in range(40):
        module, start = portable_lib._load_for_executorch(str(program), enable_etdump=True), time.perf_counter()
        for inputs in runs:
            module.forward(inputs)
        tries.append((time.perf_counter() - start, module))
    with tempfile.NamedTemporaryFile() as trace:
        min(tries, key=lambda each: each[0])[1].write_etdump_result_to_file(trace.name)
        program.with_suffix(suffix).write_bytes(gzip.compress(Path(trace.name).read_bytes(), mtime=0))


def record_values(program: Path, inputs: Run) -> None:
    module = portable_lib._load_for_executorch(str(program), enable_etdump=True, debug_buffer_size=2**22)
    module.forward(inputs)
    buffer = program.with_suffix(".bin")
    with tempfile.NamedTemporaryFile() as trace:
        module.write_etdump_result_to_file(trace.name, str(buffer))
        written = Path(trace.name).read_bytes()
    program.with_suffix(".etdp.gz").write_bytes(gzip.compress(written, mtime=0))
    # The bindings write the whole buffer. What follows the last tensor, which is an output, is unused.
    dump = deserialize_from_etdump_flatcc(written)
    last = dump.run_data[-1].events[-1].debug_event.debug_entry.tensor
    os.truncate(buffer, last.offset + 4 * math.prod(last.sizes))


def record_builds(folder: Path, inputs: Run) -> None:
    """The BERT as exported, with eager attention and optimized. For a review, the builds take turns in processes.

    The optimized program is not kept, since anyone can make it again.
    """
    (folder / "optimized").mkdir(exist_ok=True)
    optimized = folder / "optimized/bert.pte"
    ll.pte.optimize(ll.load(folder / "bert.pte", alone=True)).after.save(optimized)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for process, path in itertools.product((1, 2, 3), (folder / "bert.pte", folder / "bert_eager.pte", optimized)):
            pool.apply(record, (path, [inputs] * 5, f".{process}.etdp.gz"))
    optimized.unlink()


def faulty_pair(folder: Path) -> None:
    """A ported checkpoint's classic slip: one square weight is transposed."""
    torch.manual_seed(0)
    encoder = as_if_trained(Encoder(width=16, layers=2, words=16, positions=8))
    inputs = torch.randint(16, (1, 8)), torch.ones(1, 8, dtype=torch.long)
    for name in ("sound", "faulty"):
        (path := folder / name / "bert.pte").parent.mkdir(exist_ok=True)
        export(path, torch.export.export(encoder, inputs))
        record_values(path, inputs)
        weight = encoder.bert.encoder.layer[1].attention.self.key.weight
        weight.copy_(weight.T.clone())


def main(folder: Path) -> None:
    torch.manual_seed(0)
    encoder = as_if_trained(Encoder(width=32, layers=3, words=256, positions=96))
    inputs = torch.randint(256, (1, 96)), (torch.arange(96) < 90).long()[None]
    for name, model in (("bert", encoder), ("bert_int8", dynamic_int8(encoder, inputs))):
        export(folder / f"{name}.pte", torch.export.export(model, inputs))
        record(folder / f"{name}.pte", [inputs] * 8)  # These, and bert_int8, belong in tests/data/executorch.

    talk = [(torch.randint(256, (1, PROMPT)), torch.tensor([0]))]
    talk += [(torch.randint(256, (1, 1)), torch.tensor([PROMPT + step])) for step in range(STEPS)]
    lengths = ({1: torch.export.Dim("tokens", max=63)}, None)
    graph = torch.export.export(four_bit(as_if_trained(Decoder())), talk[0], dynamic_shapes=lengths)
    tidy = RemoveRedundantTransposes()(graph.module(check_guards=False)).graph_module
    constants = {"get_max_seq_len": 64, "get_max_context_len": CONTEXT}
    export(folder / "llama.pte", torch.export.export(tidy, talk[0], dynamic_shapes=lengths), constants)
    record(folder / "llama.pte", talk)
    faulty_pair(folder)
    encoder.bert.set_attn_implementation("eager")
    export(folder / "bert_eager.pte", torch.export.export(encoder, inputs))
    record_builds(folder, inputs)


if __name__ == "__main__":
    with torch.no_grad():
        main(Path(sys.argv[1]))
