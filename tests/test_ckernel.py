import json
import shutil
import subprocess

import pytest

import lowerlens as ll
from support import assert_same_frames, rows, sample

DISPATCHER = """
#include <stdio.h>
void ck_v2_run_forward(void);
void ck_v2_dispatch_node(int node) { printf("%d\\n", node); }
int main(void) { ck_v2_run_forward(); return 0; }
"""


def edited(edit):
    document = json.loads(ll.sample("ckernel_tiny.json").read_text())
    edit(document)
    return ll.load(json.dumps(document).encode())


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize("op", ["rmsnorm", "*/ int x = 1; /* \n #error ??/"])
def test_the_generated_c_compiles_and_dispatches_in_schedule_order(op, tmp_path):
    graph = edited(lambda document: document["nodes"][0].update(op=op))
    (tmp_path / "schedule.c").write_text(
        ll.ckernel.emit_schedule(graph, "rt.modes[0]", "state->decode", declarations=True)
    )
    (tmp_path / "main.c").write_text(DISPATCHER)
    subprocess.run(
        ["cc", "-std=c99", "-Wall", "-Werror", "schedule.c", "main.c", "-o", "run"], cwd=tmp_path, check=True
    )
    assert (
        list(map(int, subprocess.check_output([tmp_path / "run"]).split())) == graph.schedule().steps["step"].tolist()
    )


@pytest.mark.parametrize("symbol", ["", "a b", "f()", "x;", "1x"])
def test_a_runtime_symbol_must_be_a_c_name(symbol):
    with pytest.raises(ll.LowerlensError, match="prefill"):
        ll.ckernel.emit_schedule(sample("ckernel_tiny.json"), prefill=symbol)


def test_what_the_engine_coerces_is_coerced_and_reported():
    graph = edited(lambda document: document["nodes"][0].update(kernel_dtype="fp64", layer=65537))
    assert rows(graph.nodes, "dtype", "layer")[0] == ("fp32", 1)
    assert all(text in " ".join(graph.findings["message"]) for text in ("fp64", "65537"))


def test_a_graph_edited_as_frames_saves_and_loads(tmp_path):
    graph = sample("ckernel_tiny.json")
    first_layer = graph.replace(nodes=graph.nodes.query("layer == 0"), config={"num_layers": 1})
    assert len(first_layer.nodes) == len(graph.nodes) // 2
    assert_same_frames(ll.load(first_layer.save(tmp_path / "graph.json")), first_layer)


def test_layers_are_joined_and_a_missing_writer_is_found():
    graph = sample("ckernel_tiny.json")
    layer = graph.nodes["layer"]
    assert any(layer[source] < layer[target] for source, target in rows(graph.schedule().edges, "source", "target"))
    assert "unwritten_read" not in graph.findings["code"].tolist()
    assert "unwritten_read" in graph.replace(nodes=graph.nodes.query("op != 'swiglu'")).findings["code"].tolist()


def test_what_ifs_scale_as_they_should():
    graph = sample("ckernel_qwen2.json")
    plain, halved = (graph.footprint(weight_dtype=dtype).set_index("arena")["true_bytes"] for dtype in (None, "bf16"))
    assert halved["weights"] == pytest.approx(plain["weights"] / 2, rel=0.01)
    assert (
        graph.footprint(context_length=128).set_index("arena")["true_bytes"]["activations"] < plain["activations"] / 50
    )
