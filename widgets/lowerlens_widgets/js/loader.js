// anywidget loads one module from a string, where a relative import has nothing to be relative to. `modules.py`
// therefore sends every module that a view needs, those without imports first, and this links them by blob URL.

export async function link(sources) {
  const urls = new Map();
  for (const [path, source] of sources) {
    const linked = source.replace(
      /^(import [^;]* from )"([^"]+)";$/gm,
      (_, lead, name) => `${lead}"${urls.get(name)}";`,
    );
    urls.set(path, URL.createObjectURL(new Blob([linked], { type: "text/javascript" })));
  }
  try {
    return await import([...urls.values()].at(-1));
  } finally {
    urls.forEach((url) => URL.revokeObjectURL(url));
  }
}
