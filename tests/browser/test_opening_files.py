"""A double click in the file browser, and `lowerlens FILE`."""

import shutil
import time
from urllib.parse import urljoin, urlparse

import pytest
from playwright.sync_api import expect

import lowerlens as ll
from driving import lab_server, watched_page

# The extension leans on JupyterLab's loader.
pytestmark = pytest.mark.lowest
# A name that needs quoting in Python, and that a shell would take for a home folder.
PROGRAM = '~my "bert".pte'
SLOW = {"timeout": 90_000}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def served(browser, tmp_path_factory):
    """`lowerlens FILE` in a folder, its page, and what the folder held before."""
    folder = tmp_path_factory.mktemp("files")
    for name in ("bert.pte", "bert.etrecord", "bert.1.etdp.gz"):
        shutil.copy(ll.sample(name), folder)
    (folder / "other").mkdir()
    shutil.copy(ll.sample("tagger.pte"), folder / "other" / PROGRAM)
    for place in (folder, folder / "other"):
        (place / "msgspec.py").write_text("open('ran', 'w')")
    before, home = contents(folder), tmp_path_factory.mktemp("jupyter")
    with lab_server(home, "bert.1.etdp.gz", command=(), cwd=folder) as url, watched_page(browser) as page:
        page.goto(url)
        yield page, url, folder, before


def kernels(page, url):
    return {each["id"] for each in page.request.get(f"{urljoin(url, '/api/kernels')}?{urlparse(url).query}").json()}


def wait_until(page, condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(100)


def in_sight(page):
    return page.locator(".ll-file-tab:visible")


def close_tab(page, title):
    page.locator(".lm-DockPanel-tabBar .lm-TabBar-tab", has_text=title).locator(".lm-TabBar-tabCloseIcon").click()


def test_the_command_opens_a_trace_with_its_companions_and_closing_stops_its_kernel(served):
    page, url, folder, before = served
    expect(in_sight(page)).to_contain_text("is in bert.encoder.layer.*.attention.self", **SLOW)
    assert len(kernels(page, url)) == 1
    close_tab(page, "bert.1.etdp.gz")
    wait_until(page, lambda: not kernels(page, url))
    assert contents(folder) == before


def test_a_double_click_opens_live_views_and_never_reads_or_writes_the_file(served):
    page, url, folder, before = served
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.keyboard.press("Control+Shift+F")
    page.locator(".jp-DirListing-item", has_text="other").dblclick()
    page.locator(".jp-DirListing-item", has_text="my").dblclick()
    expect(in_sight(page)).to_contain_text("of this", **SLOW)
    # A tab is built by the kernel when it is opened.
    in_sight(page).get_by_role("tab", name="Memory").click()
    expect(in_sight(page)).to_contain_text("is live at the peak", **SLOW)

    page.keyboard.press("Control+S")
    # Autosave calls `save` on a document that has changed.
    page.evaluate("""async () => {
      const { context } = window.jupyterapp.shell.currentWidget;
      context.model.dirty = true;
      await context.save();
      context.model.dirty = false;
    }""")
    about_it = [each for each in requests if "bert%22.pte" in each.url]
    assert about_it
    assert all(each.method == "GET" and "content=1" not in each.url for each in about_it)
    assert not any("/files/" in each.url for each in about_it)

    [first] = kernels(page, url)
    with page.expect_response(lambda response: "api/workspaces" in response.url):
        page.evaluate("window.jupyterapp.shell.collapseLeft()")
    page.goto(page.url.partition("?")[0])
    wait_until(page, lambda: first not in kernels(page, url))
    page.locator(".lm-DockPanel-tabBar .lm-TabBar-tab", has_text="my").click()
    expect(in_sight(page)).to_contain_text("of this", **SLOW)
    assert kernels(page, url)
    page.goto("about:blank")
    wait_until(page, lambda: not kernels(page, url))
    assert contents(folder) == before


def test_jupyterlab_works_when_the_extension_fails_to_load(browser, served):
    _, url, _, _ = served
    page = browser.new_page()
    page.route("**/lowerlens/static/panel.js*", lambda route: route.abort())
    page.goto(url)
    expect(page.locator(".jp-DirListing-item", has_text="bert.pte")).to_be_visible(**SLOW)
    expect(page.locator(".jp-Launcher")).to_be_visible(**SLOW)
    page.close()
