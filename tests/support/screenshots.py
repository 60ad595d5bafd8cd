"""Take the manual's pictures in a real JupyterLab: python tests/support/screenshots.py [NAME...]"""

import sys
import tempfile

from common import ROOT
from driving import Notebook, chromium, lab_server, type_into, watched_page


def load(name):
    return f"ll.load(ll.sample({name!r}))"


# Each picture's model, and the row of its table to click or the text to search for.
BERT = "ll.load(ll.sample('bert.1.etdp.gz'), program=ll.sample('bert.pte'), etrecord=ll.sample('bert.etrecord'))"
PICTURES = {
    "layers": (f"{BERT}.layers()", None),
    "layout": (f"{load('transformer_xnnpack.pte')}.layout()", 1),
    "timeline": (
        "ll.load(ll.sample('llama.etdp.gz'), program=ll.sample('llama.pte')).timeline()",
        2,
    ),
    "allocation": (f"ll.migraphx.memory_coloring(ll.migraphx.replace_allocate({load('migraphx_transformer.txt')}))", 2),
    "graph": (f"{BERT}.schedule(delegates=True)", "layer.1.attention.self.key"),
    "schedule": (f"{load('jax_sharded_training-cache')}.schedule()", None),
    "review": ("ll.review(ll.sample('baseline'), ll.sample('candidate'))", 0),
    "accuracy": ("ll.accuracy(ll.sample('sound'), ll.sample('faulty'))", 0),
    "sensitivity": ("dinov2_sensitivity()", 0),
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
        notebook.run(f"import sys\nsys.path.append({str(ROOT / 'tests/support')!r})\nfrom precisions import *")
        for name in sys.argv[1:] or PICTURES:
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
