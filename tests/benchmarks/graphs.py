"""The schedule's graph in a real JupyterLab: its first picture, opening groups, and its frames."""

import subprocess
from pathlib import Path

# From Enter in the search box, which opens the groups down to the match, to the painted picture.
_OPEN = """async (view, query) => {
  const [search, canvas] = [view.querySelector(".ll-search"), view.querySelector(".ll-graph canvas")];
  const frame = () => new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
  Object.assign(search, { value: query }).dispatchEvent(new Event("input"));
  await frame();
  const started = performance.now();
  search.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
  await frame();
  canvas.getContext("2d").getImageData(0, 0, 1, 1);
  return performance.now() - started;
}"""
# A group of a thousand steps, each of which reads the one before it and an earlier one, among 30 others.
THOUSAND = """
import pandas as pd
from lowerlens.models.schedule.model import StepGraph
steps = pd.DataFrame({"step": range(1031), "lane": "main", "kind": "kernel"})
steps["name"], steps["parent"] = "op" + steps["step"].astype(str) + ";", [None] * 31 + [30] * 1000
touches = [(at, "write", str(at)) for at in range(1031) if at != 30]
touches += [(at, "read", str(at - back)) for at in range(1031) if at != 30 for back in (1, 2 + at % 7)]
accesses = pd.DataFrame(touches, columns=["step", "access", "buffer"])
"""


def first_picture(notebook, load, schedule):
    """The view, and the seconds from asking a freshly loaded file for its schedule to the first picture."""
    notebook.run(f"import lowerlens as ll\n{load}")
    view = notebook.show(f"{schedule}.show()")
    return view, notebook.drawn_s


def opening_ms(view, query):
    view.get_by_role("button", name="Graph", exact=True).click()
    taken = view.evaluate(_OPEN, query)
    assert " › " in view.locator(".ll-crumbs").inner_text()  # noqa: RUF001
    view.get_by_label("Search").clear()
    return taken


def layout_s(steps):
    command = ["node", Path(__file__).with_name("graph_layout.mjs"), str(steps)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)
