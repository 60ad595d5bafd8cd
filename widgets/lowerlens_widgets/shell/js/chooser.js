// The explorer's ways to a file: a sample, a path, the server's folders, an upload, and pasted text.
import { element, fill } from "./dom.js";
import { focusedIn, keepFocus } from "./focus.js";
import { connect } from "./kernel.js";
import { followTheme } from "./theme.js";
import { button } from "./toolbar.js";
import { counted, formatBytes } from "./units.js";

// A picker for the files of the machine that the kernel runs on. Files of several folders can be ticked together.

/** The focus goes back to `opener` when the picker closes. */
function createPicker(ask, opener) {
  const box = element("div.ll-picker", { hidden: true, role: "group", "aria-label": "Files on the server" });
  const ticked = new Set();
  const openTicked = element("button.ll-button", { onclick: () => open([...ticked]) });

  function tick(path, isTicked) {
    ticked[isTicked ? "add" : "delete"](path);
    Object.assign(openTicked, { disabled: !ticked.size, textContent: `Open ${counted(ticked.size, "ticked file")}` });
  }

  async function open(paths) {
    if (!(await ask({ paths }))) return;
    ticked.clear();
    if (focusedIn(box)) opener.focus();
    box.hidden = true;
  }

  const entry = ({ name, path, size, isFolder }) =>
    element(
      "div.ll-inputs",
      {},
      element("input", {
        type: "checkbox",
        checked: ticked.has(path),
        "aria-label": `Tick ${name}`,
        onchange: ({ target }) => tick(path, target.checked),
      }),
      element(
        "button.ll-link",
        { onclick: () => (isFolder ? show(path) : open([path])) },
        isFolder ? `${name}/` : name,
      ),
      element("span.ll-muted", {}, formatBytes(size)),
    );

  async function show(wanted) {
    const reply = await ask({ folder: wanted });
    if (!reply) return;
    const { folder, parent, entries, more } = reply;
    const isInList = focusedIn(box)?.closest(".ll-entries");
    tick(null, false);
    fill(
      box,
      element(
        "div.ll-inputs",
        {},
        button("↑", "Parent folder", () => show(parent)),
        element("b", {}, folder),
        openTicked,
      ),
      element("div.ll-entries", {}, entries.map(entry), !entries.length && "This folder is empty"),
      more > 0 && element("div.ll-muted", {}, `${counted(more, "more file")} not listed; type the path of one`),
    );
    box.hidden = false;
    // After a step into a folder, the keyboard goes on from its first entry.
    if (isInList) (box.querySelector(".ll-link") ?? box.querySelector("button")).focus({ preventScroll: true });
  }
  return { box, toggle: (folder) => (box.hidden ? show(folder) : (box.hidden = true)) };
}

// Files go to the kernel in chunks, since Jupyter's server drops the connection at a message above 10 MiB.

const CHUNK_BYTES = 4 * 2 ** 20;
// A chunk is heard of only once all of it has crossed the network.
const PATIENCE_MS = 60000;

function createUpload({ ask, alert }) {
  const [bar, amount] = [element("progress", { "aria-label": "Sent so far" }), element("span.ll-muted")];
  const box = element("div.ll-inputs", { hidden: true }, bar, amount);

  async function sendAll(files) {
    const total = files.reduce((sum, file) => sum + file.size, 0);
    const batch = Math.random().toString(36).slice(2);
    let sent = 0;
    for (const [number, file] of files.entries()) {
      for (let offset = 0; offset === 0 || offset < file.size; offset += CHUNK_BYTES) {
        Object.assign(bar, { max: total || 1, value: sent });
        fill(amount, `${file.name}: ${formatBytes(sent)} of ${formatBytes(total)}`);
        const chunk = await file.slice(offset, offset + CHUNK_BYTES).arrayBuffer();
        if (!(await ask({ batch, number, name: file.name }, [chunk], PATIENCE_MS))) return;
        sent += chunk.byteLength;
      }
    }
    box.hidden = true;
    await ask({ uploaded: batch });
  }

  async function send(files) {
    // A kernel that is gone should be noticed before a chunk has waited for it.
    if (!files.length || !(await ask({}))) return;
    box.hidden = false;
    try {
      await sendAll(files);
    } catch (error) {
      fill(alert, `The browser cannot read that. If it is a folder, upload its files instead. ${error.message}`);
    }
    box.hidden = true;
  }
  return { box, send };
}

function acceptDrops(root, send) {
  const over = (isOver) => (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    event.stopPropagation();
    root.classList.toggle("ll-dropping", isOver);
    if (event.type === "drop") send([...event.dataTransfer.files]);
  };
  Object.assign(root, {
    ondragenter: over(true),
    ondragover: over(true),
    ondragleave: over(false),
    ondrop: over(false),
  });
}

const row = (label, ...parts) => element("div.ll-inputs", {}, element("span.ll-lead", {}, label), ...parts);

export function createChooser(model, signal) {
  const root = element("div.ll-view.ll-chooser", { tabIndex: -1 });
  const kernel = connect(model, root, signal);
  const browse = button("Browse…", "Browse the server's folders", () => picker.toggle(typed()));
  const [picker, upload, samples] = [createPicker(kernel.ask, browse), createUpload(kernel), model.get("_samples")];

  const menu = element(
    "select.ll-entry",
    { "aria-label": "Sample", onchange: () => menu.value && kernel.ask({ sample: menu.value }) },
    element("option", { value: "" }, "Choose a bundled file"),
    samples.map(([name, text]) => element("option", { value: name }, `${name}: ${text}`)),
  );
  const typed = () => path.value.trim().replace(/^(['"])(.*)\1$/, "$2");
  const path = element("input.ll-entry", {
    "aria-label": "Path",
    placeholder: "A path or an address, then Enter; or drop files here",
    onkeydown: (event) => event.key === "Enter" && typed() && kernel.ask({ paths: [typed()] }),
  });
  const files = element("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange() {
      upload.send([...files.files]);
      // Or the same file, exported again, would be no change.
      files.value = "";
    },
  });
  const text = element("textarea.ll-entry", {
    "aria-label": "Text",
    placeholder: "Paste MIGraphX IR, a text proto or C-Kernel JSON",
    rows: 2,
  });
  fill(
    root,
    row("Sample", menu),
    row(
      "Path",
      path,
      browse,
      button("Upload…", "Upload files; a trace and its program can go together", () => files.click()),
      files,
    ),
    picker.box,
    upload.box,
    row(
      "Text",
      text,
      button("Open", "Open what is pasted", () => upload.send([new File([text.value], "pasted text")])),
    ),
    kernel.alert,
  );
  acceptDrops(root, upload.send);
  keepFocus(root, signal);
  followTheme(root, signal);
  return root;
}
