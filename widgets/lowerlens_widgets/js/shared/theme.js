const COLOURS = ["paper", "ink", "muted", "rule", "grid", "wash", "neutral", "accent", "alarm"];

function isDark() {
  const { dataset, classList } = document.body;
  if (dataset.jpThemeLight) return dataset.jpThemeLight === "false";
  if (classList.contains("vscode-light") || classList.contains("vscode-dark")) return classList.contains("vscode-dark");
  return matchMedia("(prefers-color-scheme: dark)").matches;
}

/** The style sheet's colours, for a canvas. Fills are the same in both themes, and so is the text on them. */
export function readTheme(root, palette) {
  root.classList.toggle("ll-dark", isDark());
  const style = getComputedStyle(root);
  const theme = Object.fromEntries(COLOURS.map((name) => [name, style.getPropertyValue(`--ll-${name}`).trim()]));
  return { ...theme, font: style.fontFamily, onFill: "#15191e", fill: (index) => palette[index] ?? theme.neutral };
}

export function watchTheme(changed, signal) {
  const observer = new MutationObserver(changed);
  observer.observe(document.body, { attributeFilter: ["data-jp-theme-light", "class"] });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", changed, { signal });
  signal.addEventListener("abort", () => observer.disconnect());
}
