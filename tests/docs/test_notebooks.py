import re
from importlib.util import find_spec

import nbclient
import nbformat
import pytest

import lowerlens as ll
from common import ROOT, sample
from lowerlens.lessons import layout, memory, profiling, streams

FOLDER = ROOT / "notebooks"
NOTEBOOKS = sorted(path for path in FOLDER.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
LESSONS = [path for path in NOTEBOOKS if path.parent.name == "lessons"]


def outputs_of(notebook, folder):
    nbclient.NotebookClient(notebook, timeout=180, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output["text"] for output in outputs if output.get("name") == "stderr"] == []
    return [output.get("text") or output["data"]["text/plain"] for output in outputs]


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs_and_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    for target in re.findall(r"\]\((\S+\.ipynb)\)", " ".join(cell.source for cell in notebook.cells)):
        assert (path.parent / target).exists()
    # The pretrained model needs the exporter, and runs among the peer tests. The others that are left out run below.
    if path not in LESSONS and path.stem not in ("pretrained_model", "jax_fit"):
        outputs_of(notebook, tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not all(map(find_spec, ["flax", "optax"])), reason="flax or optax is missing")
def test_the_step_that_does_not_fit_gets_a_policy_that_does(tmp_path):
    shown = "\n".join(outputs_of(nbformat.read(FOLDER / "explore" / "jax_fit.ipynb", 4), tmp_path))
    assert re.search(r"Failed: the RAM .* over 70 GiB.*Take 'save products'.*Passed: the RAM", shown, re.DOTALL)
    assert re.search(r"In\[1\]:\d+ `x \+= self\.attention\(self\.norm1\(x\)\)", shown)
    assert "ipykernel" not in shown


@pytest.mark.slow
@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_runs_unsolved_and_its_solutions_satisfy_the_checkers(path, tmp_path):
    notebook = nbformat.read(path, 4)
    pieces = re.split(r"# %% (\S+)\n", (path.parent / "solutions" / f"{path.stem}.py").read_text())
    solutions = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    exercises = [cell for cell in notebook.cells if cell.metadata.get("tags")]
    for cell in exercises:
        cell.source = solutions[cell.metadata["tags"][0]]
    # Starting a kernel costs more than most lessons, so one kernel runs both forms.
    between = nbformat.v4.new_code_cell("%reset -f\n'now solved'")
    notebook.cells = [*nbformat.read(path, 4).cells, between, *notebook.cells]
    for at, cell in enumerate(notebook.cells):
        cell.id = f"cell-{at}"
    outputs = outputs_of(notebook, tmp_path)
    is_right, middle = [text.startswith("Right") for text in outputs], outputs.index("'now solved'")
    assert not any(is_right[:middle])
    assert sum(is_right[middle:]) == len(exercises) >= 3


def flat_writer():
    writer = ll.etdump.Writer()
    writer.block("Execute")
    writer.log_profile("OPERATOR_CALL", 0, 20)
    writer.log_profile("Method::execute", 0, 30)
    return writer


PROGRAM, TRACE = sample("transformer_xnnpack.pte"), sample("transformer_portable.etdp")
CHAIN = [("a", 10, []), ("b", 20, ["a"]), ("c", 10, ["b"]), ("d", 5, ["c"])]
STEPS = [("one", [], "x"), ("two", ["x"], "y"), ("three", [], "x"), ("four", [], "z")]


@pytest.mark.parametrize(
    ("check", "arguments", "explanation"),
    [
        (layout.check_offsets, ([64, 128], [100, 1], 40, 64), "reaches byte 164"),
        (layout.check_offsets, ([64, 164], [100, 1], 40, 64), "36 past a multiple"),
        (layout.check_offsets, ([64, 256], [100, 1], 40, 64), "gap of 92"),
        (layout.check_offsets, (7, [100, 1], 40, 64), "should be a list"),
        (layout.check_alignment, (16, PROGRAM, 20_000), "so does 32"),
        (layout.check_alignment, (65536, PROGRAM, 20_000), "over the budget"),
        (layout.check_smaller, (PROGRAM, PROGRAM, 420_000), "144 KiB is stored twice"),
        (layout.check_smaller, (sample("tagger.pte"), PROGRAM, 420_000), "another model"),
        (profiling.check_typical_run, (TRACE.runs.query("executes")["duration_ns"].mean(), TRACE), "mean of all runs"),
        (
            profiling.check_time_by_op,
            (TRACE.events.query("run == 5").groupby("op")["duration_ns"].sum(), TRACE, 5),
            "twice",
        ),
        (profiling.check_written_trace, (flat_writer(), {"Method::execute": 30}), "leaves 10 ns"),
        (memory.check_lifetimes, ({"a": (0, 0)}, CHAIN), "b still needs it"),
        (memory.check_peak, ((3, 15), CHAIN), "another step has more"),
        (memory.check_plan, ({"a": 0, "b": 10, "c": 25, "d": 0}, CHAIN), "b and c overlap"),
        (memory.check_plan, ({"a": 0, "b": 10, "c": 30, "d": 0}, CHAIN), "30 are enough"),
        (streams.check_edges, ([("one", "two")], STEPS), "three overwrites a buffer that two uses"),
        (streams.check_edges, ([("one", "four")], STEPS), "nothing makes four wait"),
        (streams.check_streams, ({"one": (0, 0), "two": (0, 1), "three": (1, 1), "four": (1, 0)}, STEPS, 2), "race"),
        (streams.check_streams, ({"one": (0, 0), "two": (0, 1), "three": (0, 2), "four": (0, 3)}, STEPS, 2), "takes 4"),
        (streams.check_slices, ([(0, 0, 4096)] * 11, sample("thunky_control.pb"), 256), "0 and 1 share byte 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_checker_explains_a_wrong_answer(check, arguments, explanation):
    feedback = check(*arguments)
    assert not feedback
    assert explanation in feedback.message
