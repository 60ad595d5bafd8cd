"""Take the manual's pictures in a real JupyterLab: python tests/support/screenshots.py FOLDER [NAME...]

FOLDER has the export `minilm` of tests/benchmarks/pretrained_exports.py. Its builds are run, so this needs
LOWERLENS_PEER_PYTHON and an idle machine.
"""

import sys
import tempfile
from pathlib import Path

from common import ROOT
from driving import Notebook, chromium, lab_server, type_into, watched_page
from executorch_peer import PEER

SETUP = """
import os
import lowerlens as ll

os.chdir({folder!r})
runner = {{"python": {peer!r}}}
program = ll.load("minilm.pte")
# Saved and loaded, so that the call above a picture has no path of the runtime.
fast = ll.load(ll.pte.optimize(program, **runner).after.save("fast.pte", overwrite=True))
small = ll.pte.quantize(fast, "int8")
if not os.path.exists("traces"):
    ll.record(program, fast, "traces", inputs="minilm.npz", processes=5, **runner)
trace = ll.load("traces/baseline/minilm.1.etdp")
builds = {{"exported": program, "optimized": fast, "int8": small, "int4": ll.pte.quantize(fast, "int4")}}
"""


def load(name):
    return f"ll.load(ll.sample({name!r}))"


# Each picture's model, and the row of its table to click or the text to search for.
PICTURES = {
    "layers": ("trace.layers()", None),
    "layout": ("small.after.layout()", 1),
    "timeline": ("trace.timeline()", 2),
    "allocation": (f"ll.migraphx.memory_coloring(ll.migraphx.replace_allocate({load('migraphx_transformer.txt')}))", 2),
    "graph": ("trace.schedule()", "layer.1.attention.self.key"),
    "schedule": (f"{load('jax_sharded_training-cache')}.schedule()", None),
    "review": ("ll.review('traces/baseline', 'traces/candidate')", 0),
    "accuracy": ("ll.accuracy(ll.sample('sound'), ll.sample('faulty'))", 0),
    "sensitivity": ("ll.pte.sensitivity(fast, 'minilm.npz', 'int4', **runner)", 0),
    "builds": ("ll.compare(builds, 'minilm.npz', processes=5, **runner)", None),
    "code": (f"{load('ckernel_qwen2.json')}.schedule()", 0),
}

if __name__ == "__main__":
    with (
        chromium() as browser,
        tempfile.TemporaryDirectory() as folder,
        lab_server(folder) as url,
        watched_page(browser, 1250, 1400) as page,
    ):
        notebook = Notebook(page, url)
        notebook.command("notebook:select-all")
        notebook.command("notebook:delete-cell")
        notebook.run(SETUP.format(folder=str(Path(sys.argv[1]).resolve()), peer=PEER))
        for name in sys.argv[2:] or PICTURES:
            model, row = PICTURES[name]
            view = notebook.show(f"{model}.show()")
            if isinstance(row, str):
                type_into(view.get_by_label("Search"), row)
                page.keyboard.press("Enter")
                type_into(view.get_by_label("Search"), "")
            elif row is not None:
                view.locator(".ll-table .ll-rows .ll-row").nth(row).click()
            page.mouse.move(0, 0)
            view.screenshot(path=ROOT / f"docs/images/{name}.png")
