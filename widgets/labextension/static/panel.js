// The content of a tab: the views of some files, on a kernel that lives exactly as long as the tab.

const SESSION_TYPE = "lowerlens";

/** IPython would import a `pandas.py` that lies beside the file, and opening a file must run nothing. */
const codeFor = (paths) => `import sys
sys.path[:] = filter(None, sys.path)
from lowerlens_widgets.shell.file_tab import show_files
show_files(${JSON.stringify(paths)})`;

/** A page that crashed, or was reloaded while its kernel started, could not stop that kernel itself. */
export async function stopStrayKernels({ sessions }) {
  await sessions.ready;
  const isStray = ({ type, kernel }) => type === SESSION_TYPE && kernel?.connections === 0;
  await Promise.allSettled([...sessions.running()].filter(isStray).map(({ id }) => sessions.shutdown(id)));
}

/** Gives a function that makes a panel for some paths, which start at a folder of the server. */
export async function viewsPanel(library, services, sharedRendermime) {
  const names = ["@jupyterlab/apputils", "@jupyterlab/coreutils", "@jupyterlab/outputarea", "@jupyterlab/services"];
  const [
    { SessionContext },
    { PathExt, URLExt },
    outputs,
    { ServerConnection },
    { Signal },
    { Panel, Widget },
    { UUID },
  ] = await Promise.all([...names, "@lumino/signaling", "@lumino/widgets", "@lumino/coreutils"].map(library));

  class ViewsPanel extends Panel {
    constructor(folder, paths) {
      super();
      Object.assign(this, { folder, paths, status: new Widget() });
      this.addClass("ll-file-tab");
      Object.assign(this.node.style, { overflow: "auto", padding: "8px 12px", background: "var(--jp-layout-color0)" });
      this.status.node.setAttribute("role", "status");
      this.addWidget(this.status);
      this.leave = () => this.stopWithPage();
      window.addEventListener("pagehide", this.leave);
    }

    // A tab that is restored behind another costs no kernel until it is looked at.
    onAfterAttach() {
      this.onAfterShow();
    }

    onAfterShow() {
      if (!this.isVisible) return;
      this.started ??= this.start().catch((error) =>
        this.say(`The views could not be opened: ${error.message ?? error}`),
      );
    }

    say(text) {
      this.status.node.textContent = text;
    }

    async start() {
      this.say("Starting a kernel…");
      const [{ registerWidgetManager }] = await Promise.all([
        library("@jupyter-widgets/jupyterlab-manager"),
        services.ready,
      ]);
      if (this.isDisposed) return;
      const { kernelspecs, default: usual } = services.kernelspecs.specs;
      const session = new SessionContext({
        sessionManager: services.sessions,
        specsManager: services.kernelspecs,
        kernelManager: services.kernels,
        // The server starts a kernel in the folder of its path, and would share one between equal paths.
        path: PathExt.join(this.folder, `lowerlens-${UUID.uuid4()}`),
        name: this.paths[0] ?? "lowerlens",
        type: SESSION_TYPE,
        // The server's own environment, which has this extension, has lowerlens too.
        kernelPreference: { name: "python3" in kernelspecs ? "python3" : usual },
      });
      this.session = session;
      await (this.initialized = session.initialize());
      if (this.isDisposed) return;
      const kernel = session.session?.kernel;
      if (!kernel) throw new Error("no Python kernel started.");
      const onGone = () =>
        this.isDisposed || this.say("The kernel has stopped. Close this tab, and open the file again.");
      kernel.disposed.connect(onGone);
      kernel.statusChanged.connect((_, status) => status.endsWith("restarting") && onGone());

      const rendermime = sharedRendermime.clone();
      // The manager takes a notebook's context, of which it needs the session, and looks in vain for saved widgets.
      const context = { sessionContext: session, model: { getMetadata: () => undefined }, saveState: new Signal(this) };
      this.manager = registerWidgetManager(context, rendermime, []);
      const area = new outputs.SimplifiedOutputArea({
        model: new outputs.OutputAreaModel({ trusted: true }),
        rendermime,
      });
      this.addWidget(area);
      await kernel.info;
      this.say("Reading…");
      area.model.changed.connect(() => this.say(""));
      await outputs.OutputArea.execute(codeFor(this.paths), area, session);
    }

    /** Only a request with `keepalive` outlives its page. */
    stopWithPage() {
      const [id, settings] = [this.session?.session?.id, services.serverSettings];
      if (!id) return;
      const url = URLExt.join(settings.baseUrl, "api/sessions", id);
      ServerConnection.makeRequest(url, { method: "DELETE", keepalive: true }, settings).catch(() => undefined);
    }

    dispose() {
      if (this.isDisposed) return;
      super.dispose();
      // A kernel that is still starting cannot be stopped yet.
      Promise.resolve(this.initialized)
        .then(() => this.session?.shutdown())
        .finally(() => {
          window.removeEventListener("pagehide", this.leave);
          this.manager?.dispose();
          this.session?.dispose();
        });
    }
  }

  return (folder, paths) => new ViewsPanel(folder, paths);
}
