"""The notebook that takes a model of the Hugging Face hub to a decision, with the peer's Python as its kernel."""

import json
import tempfile

import nbclient
import nbformat

from common import ROOT
from executorch_peer import BORROW_PACKAGES, PEER, needs_peer

pytestmark = needs_peer

# PyTorch's and the runtime's own answers. PyTorch counts the FLOPs of attention on a CPU only in its eager form.
CHECKS = """
from executorch.extension.pybindings import portable_lib
from torch.utils.flop_counter import FlopCounterMode
import executorch.kernels.quantized

in_pytorch = torch.cat([model(*batch) for batch in batches])
model.bert.set_attn_implementation("eager")
with FlopCounterMode(display=False) as counter:
    model(*batches[0])
layers = trace.layers().modules.set_index("module")
assert layers["flops"][""] == counter.get_total_flops()
for path in ("bert.embeddings.word_embeddings", *(f"bert.encoder.layer.{n}.intermediate" for n in range(6))):
    assert layers["weight_bytes"][path] == sum(each.nbytes for each in model.get_submodule(path).parameters()), path
    assert layers["time_ns"][path] > 0, path
assert "outside_delegate" in set(trace.findings["code"])


def worst_db(path):
    module = portable_lib._load_for_executorch(str(path))
    errors = torch.cat([module.forward(batch)[0].clone() for batch in batches]) - in_pytorch
    return (10 * torch.log10(in_pytorch.square().sum(1) / errors.square().sum(1))).min().item()


table = comparison.builds.set_index("build")
assert proof.passed and worst_db(fast.after.save("fast.pte")) > 100
assert abs(table["sqnr_db"]["int8"] - worst_db("minilm.pte")) < 0.05
assert abs(loss.outputs["sqnr_db"].min() - worst_db("minilm.pte")) < 0.05
assert worst_db(tuned.after.save("tuned.pte")) >= 18
assert table["file_bytes"]["tuned"] < table["file_bytes"]["int8"] < 0.3 * table["file_bytes"]["exported"]
assert table["time_ns"].notna().all() and fits.passed
"""


def peer_kernel(folder):
    start = f"{BORROW_PACKAGES}; from ipykernel import kernelapp; kernelapp.launch_new_instance()"
    (path := folder / "kernels/python3/kernel.json").parent.mkdir(parents=True)
    argv = [PEER, "-c", start, "-f", "{connection_file}"]
    path.write_text(json.dumps({"argv": argv, "display_name": "Peer", "language": "python"}))
    return folder


def test_a_pretrained_model_goes_from_one_export_to_a_decision(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_PATH", str(peer_kernel(tmp_path / "jupyter")))
    notebook = nbformat.read(ROOT / "notebooks/pretrained_model.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS))
    # pytest keeps its folders for three sessions, and this one would hold 300 MB.
    with tempfile.TemporaryDirectory() as folder:
        nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
