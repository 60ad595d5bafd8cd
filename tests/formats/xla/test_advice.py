"""What a buffer is for, and the advice that rests on it. `conformance/test_jax_advice.py` has the real twins."""

import pytest

import lowerlens as ll
from common import ROOT, sample
from corpus import GOLDEN

DATA, MODELS = ROOT / "tests/data/xla", GOLDEN / "jax_models"


def test_a_stack_stays_saved_through_the_convert_that_the_cpu_adds():
    peak = ll.load(DATA / "bf16_scan.bin.gz").memory().peak
    stacks = peak[peak["detail"].isin(["f32[6,8,128,512]", "f32[6,8,4,128,128]"])]
    assert len(stacks) == 8
    assert set(zip(stacks["stage"], stacks["saved"], stacks["purpose"], strict=True)) == {
        ("forward", True, "saved activations")
    }


def test_a_stack_is_one_buffer_and_a_scans_gradients_are_as_large_as_its_weights():
    plain, remat = (ll.load(MODELS / f"remat_{name}.bin.gz") for name in ("none", "nothing"))
    changes = ll.diff(plain, remat).changes.query("subject == 'buffer' and reason == 'f32[6,8,96,512]'")
    assert changes["change_bytes"].tolist() == [-6 * 8 * 96 * 512 * 4] * 6
    peak = remat.memory().peak
    gradients = peak[(peak["purpose"] == "gradients") & peak["detail"].str.startswith("f32[6,")]
    weights = remat.parameters.query("role == 'weights' and name.str.contains('layers')")
    assert sorted(gradients["size_bytes"]) == sorted(weights["size_bytes"])


def test_a_copy_after_a_loop_is_not_blamed_on_it_and_text_gets_advice_without_a_gain():
    hlo = ll.load(DATA / "restacked_cache.txt.gz")
    results = hlo.copies[hlo.copies["consumers"].map(lambda names: names[0].startswith("output"))]
    assert results["cause"].tolist() == ["donated"] * 2
    [message] = hlo.findings.query("code == 'cache_copied'")["message"]
    assert "8 MiB" in message
    assert "saves" not in message


def test_a_profile_and_its_layers_have_the_advice_of_its_program():
    trace = sample("jax_training.xplane.pb.gz")
    for each in (trace, trace.layers(), trace.program()):
        assert "saved_activations" in each.findings["code"].tolist()
    assert trace.memory().headline.startswith("The peak is 7.94 MiB on one device: 5.26 MiB of saved activations")


def layers_with(between, convert):
    """Three products with bf16 weights. `between` makes `h` of the first one's result, and `convert` names the rest."""
    lines = [f'w{n} = bf16[64,64] parameter({n}), metadata={{op_name="params[{n}]"}}' for n in range(3)]
    lines += [f"wide{n} = f32[64,64] convert(w{n}){convert}" for n in (1, 2)]
    lines += [
        'x = bf16[8,64] parameter(3), metadata={op_name="x"}',
        f"a = bf16[8,64] dot(x, w0), {CONTRACTING}",
        'up = f32[8,64] convert(a), metadata={op_name="jit(f)/convert" source_file="net.py" source_line=7}',
        "scaled = f32[8,64] multiply(up, up)",
        *between,
        f"b = f32[8,64] dot(h, wide1), {CONTRACTING}",
        f"ROOT c = f32[8,64] dot(b, wide2), {CONTRACTING}",
    ]
    return ll.load("HloModule m\nENTRY main {\n" + "\n".join(lines) + "\n}\n")


CONTRACTING = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
TRACED = ', metadata={op_name="jit(f)/dot_general"}'


def test_a_promotion_is_found_at_its_line_and_what_the_cpu_widens_is_no_mistake():
    [message] = layers_with(["h = f32[8,64] negate(scaled)"], TRACED).findings["message"]
    assert "2 forward products run in f32" in message
    assert "net.py:7" in message
    cast_back = ["down = bf16[8,64] convert(scaled)", "h = f32[8,64] convert(down)"]
    assert layers_with(cast_back, "").findings.empty


@pytest.mark.parametrize(("result", "codes"), [("f32[65536] negate(c)", ["not_donated"]), ("f32[1] slice(c)", [])])
def test_donating_is_advised_only_if_a_result_can_take_the_arguments_place(result, codes):
    lines = [
        'x = f32[65536] parameter(0), metadata={op_name="x"}',
        "y = f32[1] parameter(1)",
        "kept = f32[65536] copy(x)",
        "c = f32[65536] dynamic-update-slice(kept, y)",
        f"ROOT r = {result}",
    ]
    assert ll.load("HloModule m\nENTRY main {\n" + "\n".join(lines) + "\n}\n").findings["code"].tolist() == codes


@pytest.mark.parametrize("colour_by", ["role", "module", "stage"])
def test_the_bars_of_the_figure_add_up_to_the_whole_peak(colour_by):
    plan = sample("jax_training.xplane.pb.gz").memory()
    bars = plan.plot(colour_by).axes[0]
    assert sum(bar.get_width() for bar in bars.patches) == plan.arenas["size_bytes"].sum()
    label = {"role": "saved activations", "module": "layers/attn", "stage": "backward"}[colour_by]
    assert label in [each.get_text() for each in bars.get_yticklabels()]


def test_a_colouring_that_the_file_does_not_tell_is_refused():
    with pytest.raises(ll.errors.UsageError, match="cannot be coloured by 'stage'"):
        sample("migraphx_if.txt").memory().plot("stage")
