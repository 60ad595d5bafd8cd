// JupyterLab loads an extension as a container of webpack's module federation, which is an `init` and a `get`.
// Writing those two by hand spares the package a build, and its users Node.js.
{
  let shared;

  /** One of JupyterLab's own packages, in the copy that the page already uses. */
  const library = async (name) => {
    const copies = Object.values(shared[name] ?? {});
    if (!copies.length) throw new Error(`This JupyterLab lacks ${name}.`);
    return (await (copies.find((copy) => copy.loaded) ?? copies[0]).get())();
  };

  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB.lowerlens = {
    init(scope) {
      shared = scope;
    },
    async get() {
      // A browser keeps an extension's files for a year. So this one gets a new name in package.json when it changes,
      // and the others are fetched anew.
      const [{ makePlugin }, panel] = await Promise.all(
        ["plugin", "panel"].map((name) => import(`./${name}.js?at=${Date.now()}`)),
      );
      const plugin = await makePlugin(library, panel);
      return () => ({ __esModule: true, default: plugin });
    },
  };
}
