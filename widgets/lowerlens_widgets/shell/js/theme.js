// Light or dark, as the host is. A view paints its own background, so it can be read on whatever lies behind it.

const COLOURS = ["paper", "ink", "muted", "rule", "grid", "wash", "neutral", "accent", "alarm"];
const DARK_SYSTEM = "(prefers-color-scheme: dark)";

/** JupyterLab, VS Code, marimo and Colab each say it in their own way. A page follows the system. */
function isDark() {
  const { dataset, classList } = document.body;
  if (dataset.jpThemeLight) return dataset.jpThemeLight === "false";
  if (classList.contains("vscode-light") || classList.contains("vscode-dark")) return classList.contains("vscode-dark");
  const named = dataset.theme ?? document.documentElement.getAttribute("theme");
  return named === "dark" || (named !== "light" && matchMedia(DARK_SYSTEM).matches);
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
  observer.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-theme", "class"] });
  observer.observe(document.documentElement, { attributeFilter: ["theme"] });
  matchMedia(DARK_SYSTEM).addEventListener("change", changed, { signal });
  signal?.addEventListener("abort", () => observer.disconnect());
}

/** For an element that has no canvas. */
export function followTheme(root, signal) {
  const follow = () => root.classList.toggle("ll-dark", isDark());
  follow();
  watchTheme(follow, signal);
}
