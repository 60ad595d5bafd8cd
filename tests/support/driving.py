"""A real JupyterLab on 127.0.0.1, driven in the system's Chromium. Tests, benchmarks and screenshots share this."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlparse

from playwright.sync_api import sync_playwright

CHROMIUM = os.environ.get("LOWERLENS_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")

_EXTENSION = Path(__file__).parents[2] / "widgets/labextension"
_QUIET = [
    "--no-browser",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LabApp.expose_app_in_browser=True",
    "--JupyterNotebookApp.expose_app_in_browser=True",
]
_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false"},
}
_IDLE = """() => {
  const context = window.jupyterapp?.shell.currentWidget?.sessionContext;
  return context?.session?.kernel?.status === "idle" && context.session.kernel.connectionStatus === "connected";
}"""
_RUN = """async (source) => {
  const notebook = window.jupyterapp.shell.currentWidget.content;
  notebook.activeCellIndex = notebook.widgets.length - 1;
  await window.jupyterapp.commands.execute("notebook:change-cell-to-code");
  await window.jupyterapp.commands.execute("notebook:clear-all-cell-outputs");
  notebook.activeCell.model.sharedModel.setSource(source);
  await window.jupyterapp.commands.execute("notebook:run-cell");
}"""
_WATCH = """() => {
  const [started, old] = [performance.now(), new Set(document.querySelectorAll(".ll-view"))];
  const look = () => {
    const isDrawn = [...document.querySelectorAll(".ll-view[data-drawn]")].some((view) => !old.has(view));
    window.drawnMs = isDrawn && performance.now() - started;
    if (!isDrawn) requestAnimationFrame(look);
  };
  look();
}"""
_EVALUATE = """async (expression) => {
  const { kernel } = window.jupyterapp.shell.currentWidget.sessionContext.session;
  const request = { code: "", silent: true, user_expressions: { value: expression } };
  return (await kernel.requestExecute(request).done).content.user_expressions.value;
}"""

_CONTROLS = """(root) => ({
  root,
  all: () => [...root.querySelectorAll("button, input, select, textarea, summary, [tabindex='0']")].filter(
    (each) => each.tabIndex >= 0 && each.checkVisibility() && !each.matches(":disabled")),
})"""
# On a page with nothing else to go to, the focus would come round again.
_START = """(walk, at) => {
  walk.root[at ? "before" : "after"](Object.assign(document.createElement("span"), { tabIndex: 0 }));
  walk.seen = new Set();
  walk.all().at(at).focus();
}"""
# False outside the root, the text of a text box, and else null. Typing draws controls anew, so their places are noted.
_VISIT = """({ root, all, seen }) => {
  const focused = document.activeElement;
  if (!root.contains(focused)) return false;
  seen.add(all().indexOf(focused));
  return focused.matches("textarea, input:not([type=checkbox], [type=radio], [type=range])") ? focused.value : null;
}"""
_MISSED = "({ all, seen }) => all().filter((_, at) => !seen.has(at)).map((each) => each.outerHTML)"


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@contextmanager
def watched_page(browser, width=1300, height=1300, allowed=None, **options):
    """A page that may reach nothing but this machine, and that fails on any error in its console but the `allowed`."""
    page, problems = browser.new_page(viewport={"width": width, "height": height}, **options), []

    def block(route):
        problems.append(f"a request for {route.request.url}")
        route.abort()

    page.route(lambda url: urlparse(url).scheme.startswith("http") and urlparse(url).hostname != "127.0.0.1", block)
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on(
        "console", lambda message: message.type == "error" and problems.append(f"{message.text} {message.location}")
    )
    try:
        yield page
    finally:
        page.close()
    problems = [each for each in problems if allowed is None or allowed not in each]
    assert not problems, problems


def type_into(box, text):
    """Replace what a text box holds, key by key. Playwright's `fill` would pass a box that takes no keys."""
    box.click()
    box.press("ControlOrMeta+a")
    box.press("Backspace")
    box.press_sequentially(text)


def tab_through(root):
    """Tab must reach every control in `root` and then leave it, and Shift+Tab too. Each text box is typed into."""
    keyboard, controls = root.page.keyboard, root.evaluate_handle(_CONTROLS)
    for key, start in (("Tab", 0), ("Shift+Tab", -1)):
        controls.evaluate(_START, start)
        for _ in range(200):
            typed = controls.evaluate(_VISIT)
            if typed is False:
                break
            if typed is not None and key == "Tab":
                keyboard.press("End")
                keyboard.type("12")
                assert controls.evaluate(_VISIT) == f"{typed}12"
                keyboard.press("Backspace")
                keyboard.press("Backspace")
            keyboard.press(key)
        else:
            raise AssertionError(f"{key} does not leave {controls.evaluate('() => document.activeElement.outerHTML')}")
        assert controls.evaluate(_MISSED) == []


@contextmanager
def lab_server(folder, *files, command=("lab",), cwd=None):
    """Run `lowerlens lab` with private Jupyter folders, and give the address that it would open."""
    folder, token = Path(folder), secrets.token_hex(8)
    private = {f"JUPYTER_{name}_DIR": str(folder / name) for name in ("CONFIG", "DATA", "RUNTIME")} | {
        "IPYTHONDIR": str(folder / "ipython")
    }
    for plugin, settings in _SETTINGS.items():
        path = folder / "CONFIG/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    # An editable install has a copy of the extension, which may be stale.
    shutil.copytree(_EXTENSION, folder / "PATH/labextensions/lowerlens")
    private["JUPYTER_PATH"] = str(folder / "PATH")
    command = [sys.executable, "-P", "-m", "lowerlens", *command, *files, "--ip", "127.0.0.1", "--port", "0", *_QUIET]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=cwd or folder, env=os.environ | private | {"JUPYTER_TOKEN": token}, stdout=log, stderr=log
        )
    try:
        for _ in range(600):
            assert server.poll() is None, (folder / "server.log").read_text()
            time.sleep(0.1)
            if started := [path for path in (folder / "RUNTIME").glob("jpserver-*.json") if path.stat().st_size]:
                break
        yield f"{json.loads(started[0].read_text())['url']}?token={token}"
    finally:
        server.terminate()
        server.wait(30)


@contextmanager
def marimo_server(folder, *cells):
    """Run marimo's editor on a notebook of these cells, with private folders, and give its address."""
    bodies = (f"@app.cell\ndef _():\n{textwrap.indent(cell, '    ')}\n" for cell in cells)
    (folder / "notebook.py").write_text("\n".join(["import marimo\napp = marimo.App()", *bodies]))
    (folder / ".marimo.toml").write_text("[runtime]\nauto_instantiate = true\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex(8)
    options = [
        "--headless",
        "--skip-update-check",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--token-password",
        token,
    ]
    private = {f"XDG_{name}_HOME": str(folder / name) for name in ("CONFIG", "CACHE", "STATE")}
    with (folder / "server.log").open("w") as log:
        command = [sys.executable, "-m", "marimo", "edit", "notebook.py", *options]
        server = subprocess.Popen(command, cwd=folder, env=os.environ | private, stdout=log, stderr=log)
    try:
        for _ in range(600):
            assert server.poll() is None, (folder / "server.log").read_text()
            time.sleep(0.1)
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
        yield f"http://127.0.0.1:{port}/?access_token={token}"
    finally:
        server.terminate()
        server.wait(30)


class Notebook:
    """The notebook that is open at an address."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        page.goto(url)
        page.wait_for_function(_IDLE, timeout=120_000)
        page.evaluate("window.jupyterapp.shell.collapseLeft()")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => void (await window.jupyterapp.commands.execute(name, args))", [name, arguments]
        )

    def run(self, source):
        """Run code in place of the last cell."""
        self.page.evaluate(_RUN, source)
        assert (
            self.page.locator(".jp-OutputArea [data-mime-type='application/vnd.jupyter.error']").all_inner_texts() == []
        )

    def start(self, source):
        """As `run`, without waiting for the cell to end."""
        self.page.evaluate(f"(source) => void ({_RUN})(source)", source)

    def show(self, expression):
        """Display a widget as `view`, and give its element once it is drawn. That took `drawn_s`."""
        self.page.evaluate(_WATCH)
        self.run(f"import lowerlens as ll\nview = {expression}\nview")
        # The cell goes on after that, to make the picture for a saved notebook.
        self.drawn_s = self.page.wait_for_function("window.drawnMs", timeout=120_000).json_value() / 1000
        return self.page.locator(".ll-view[data-drawn]").first

    def value(self, expression):
        reply = self.page.evaluate(_EVALUATE, expression)
        assert reply["status"] == "ok", reply
        return reply["data"]["text/plain"]

    def wait_until(self, condition):
        for _ in range(100):
            if self.value(f"bool({condition})") == "True":
                return
            self.page.wait_for_timeout(100)
        raise AssertionError(f"{condition} never became true")
