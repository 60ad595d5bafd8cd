// Makes a double click in the file browser open a file's views, and shows those that `lowerlens FILE` was given.

const NAME = "lowerlens";
const ENDINGS = [".pte", ".bpte", ".ptd", ".etdp", ".etdump", ".etrecord", ".xplane.pb", ".hlo.pb", ".mxr"];
// JupyterLab makes a checkpoint of whatever it opens, and Ctrl+S saves even a document that is read-only.
const WRITERS = ["save", "saveAs", "createCheckpoint", "restoreCheckpoint"];

export async function makePlugin(library, { stopStrayKernels, viewsPanel }) {
  const names = ["application", "apputils", "coreutils", "docregistry", "rendermime"];
  const [
    { ILayoutRestorer },
    { MainAreaWidget, WidgetTracker },
    { PageConfig, PathExt },
    documents,
    { IRenderMimeRegistry },
  ] = await Promise.all(names.map((name) => library(`@jupyterlab/${name}`)));

  // With no format, the browser asks the server for the file's size and date, and never for its content.
  class NoContent extends documents.Base64ModelFactory {
    get name() {
      return NAME;
    }
    get fileFormat() {
      return null;
    }
  }

  async function activate(app, rendermime, restorer) {
    const panel = await viewsPanel(library, app.serviceManager, rendermime);

    class Opener extends documents.ABCWidgetFactory {
      createNewWidget(context) {
        for (const writer of WRITERS) context[writer] = async () => undefined;
        // The server makes a folder for the checkpoints even to list them.
        context.listCheckpoints = async () => [];
        const path = context.localPath;
        // The dot keeps a name that starts with a tilde from being taken for a home folder.
        const content = panel(PathExt.dirname(path), [`./${PathExt.basename(path)}`]);
        const tab = new documents.DocumentWidget({ content, context });
        tab.toolbar.hide();
        tracker.add(tab);
        context.pathChanged.connect(() => tracker.save(tab));
        return tab;
      }
    }

    const tracker = new WidgetTracker({ namespace: NAME });
    const extensions = ENDINGS.flatMap((ending) => [ending, `${ending}.gz`]);
    app.docRegistry.addFileType({ name: NAME, displayName: "Program or trace", extensions, fileFormat: "base64" });
    app.docRegistry.addModelFactory(new NoContent());
    // "Open With" offers it for any file, since HLO, MIGraphX's IR and C-Kernel's graphs are plain text or JSON.
    const kinds = { fileTypes: [NAME, "*"], defaultFor: [NAME] };
    app.docRegistry.addWidgetFactory(new Opener({ name: NAME, modelName: NAME, readOnly: true, ...kinds }));
    restorer?.restore(tracker, {
      command: "docmanager:open",
      args: (tab) => ({ path: tab.context.path, factory: NAME }),
      name: (tab) => tab.context.path,
    });
    stopStrayKernels(app.serviceManager);

    const title = PageConfig.getOption("lowerlensTitle");
    if (title && PageConfig.getOption("workspace") === NAME) {
      app.restored.then(() => {
        const tab = new MainAreaWidget({ content: panel("", []) });
        tab.toolbar.hide();
        Object.assign(tab.title, { label: title, closable: true });
        app.shell.add(tab, "main");
        app.shell.collapseLeft?.();
      });
    }
  }

  return {
    id: `${NAME}:open`,
    autoStart: true,
    requires: [IRenderMimeRegistry],
    optional: [ILayoutRestorer],
    activate,
  };
}
