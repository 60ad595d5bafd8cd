// The explorer: a chooser and a menu of the open files, above their tabs. `explorer.py` is the other end.
import { createChooser } from "./chooser.js";
import { element, fill } from "./dom.js";
import { createHolder } from "./holder.js";
import { listenTo } from "./kernel.js";
import { menu } from "./toolbar.js";

// Drawing the picture for a saved notebook holds the kernel, so it waits until the user has stopped changing tabs.
const PICTURE_DELAY_MS = 800;

export function render({ model, el }, modules) {
  const finished = new AbortController();
  const { root, above, kernel } = createHolder(model, modules, finished.signal);
  const files = element("div.ll-files");
  let timer = 0;

  function showFiles() {
    const { labels = [], chosen } = model.get("_files");
    files.hidden = labels.length < 2;
    fill(
      files,
      menu("File", labels, chosen, (at) => kernel.ask({ file: at })),
    );
  }

  function askForPicture() {
    clearTimeout(timer);
    timer = setTimeout(() => finished.signal.aborted || model.send({ picture: true }), PICTURE_DELAY_MS);
  }

  root.classList.add("ll-explorer");
  fill(above, model.get("_samples") && createChooser(model, finished.signal), files);
  showFiles();
  listenTo(model, { "change:_files": showFiles, "change:_layout": askForPicture }, finished.signal);
  el.append(root);
  return () => finished.abort();
}
