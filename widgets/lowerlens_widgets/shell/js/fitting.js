// Text that has too little room. A path loses its middle, and a number is never cut. `fitting.py` does so for figures.

const NUMBER = /[-+−]?\d(?:[\d.,]*\d)?(?:e[-+]?\d+)?(?:%|×| (?:[KMGT]iB|B|[nµm]?s|dB|[kMGT]?FLOP)\b)?/g;
const isPath = (word) => /[a-z]/i.test(word) && word.split(/[./]/).length > 2;

/** Ever shorter forms of a path. The numbers of layers tell paths apart, so they stay longest, with the last part. */
function* shorterPaths(path) {
  const separator = path.includes("/") ? "/" : ".";
  const parts = path.split(separator);
  const worth = (at) => (/[\d*]/.test(parts[at]) ? 3 : at === 0 ? 1 : at > 1 && at === parts.length - 2 ? 2 : 0);
  const order = [...parts.keys()].slice(0, -1).sort((one, other) => worth(one) - worth(other));
  const gone = new Set();
  const written = (part, at) =>
    gone.has(at) ? (gone.has(at - 1) ? "" : "…") : (at && !gone.has(at - 1) ? separator : "") + part;
  for (const at of order) {
    gone.add(at);
    yield parts.map(written).join("");
  }
}

/** The most of its start that fits before `tail`, less any number that would be cut. */
function startOf(text, tail, width, measure) {
  let [low, high] = [0, Math.min(text.length, Math.ceil(width))];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (measure(text.slice(0, middle) + tail) <= width) low = middle;
    else high = middle - 1;
  }
  const cut = [...text.matchAll(NUMBER)].find(({ index, 0: number }) => index < low && low < index + number.length);
  const start = text.slice(0, cut?.index ?? low).replace(/[. \ud800-\udbff]$/, "");
  return start.length < 3 ? "" : start + tail;
}

/** The text, shortened to fit `width`: by its namespace, by the middle of its path, by its end, and at last to nothing. */
export function fitText(whole, width, measure) {
  if (measure(whole) <= width) return whole;
  let text = whole.replace(/(^| )\w+::/, "$1");
  if (measure(text) <= width) return text;
  const path = text.split(/[ ,]/).reduce((best, word) => (word.length > best.length && isPath(word) ? word : best), "");
  const around = text.split(path);
  for (const shorter of path ? shorterPaths(path) : []) {
    text = around.join(shorter);
    if (measure(text) <= width) return text;
  }
  // Names such as `fusion.12` differ only in the number at their end.
  const [, name, number] = text.match(/^(\S*[a-z])([._]\d+)$/i) ?? [];
  return (name && startOf(name, `…${number.slice(1)}`, width, measure)) || startOf(text, "…", width, measure);
}
