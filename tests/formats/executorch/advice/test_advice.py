"""Advice on ExecuTorch programs: each fault is named with its cause and its cure, and its sound twin is not."""

from functools import cache

import pytest

import lowerlens as ll
from common import ROOT, path_of, rows, sample
from edited import small, with_backend, with_numbers

DATA = ROOT / "tests/data/executorch"
EXACT, INEXACT = "ll.pte.optimize(program)", "ll.pte.optimize(program, exact=False)"
# Findings of layers that are no advice.
LIMITS = {"no_modules", "unknown_flops", "weights_unknown"}


@cache
def recorded(name):
    return ll.load(DATA / f"{name}.pte", etrecord=DATA / f"{name}.etrecord")


def advice_on(method, program=None):
    findings = (program or recorded("advice_cases")).layers(method).findings
    return {code: message for code, message in rows(findings, "code", "message") if code not in LIMITS}


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("permutes_cancel", ["permutes_cancel"]),
        ("permutes_differ", []),
        ("quantize_pair", ["quantize_pairs_cancel"]),
        ("requantize", []),
        ("tied_transposed", ["tied_embedding_twice"]),
    ],
)
def test_only_what_truly_cancels_or_repeats_gets_advice(name, codes):
    findings = ll.load(DATA / f"{name}.pte").findings
    assert findings.query("code != 'costly_padding'")["code"].tolist() == codes


def test_advice_names_the_module_the_measured_share_and_the_cause():
    trace = sample("bert.etdp.gz", program="bert.pte", etrecord="bert.etrecord")
    finding = trace.findings.query("code == 'outside_delegate'").iloc[0]
    kernels = trace.ops.query("module.str.endswith('attention.self') and name == 'OPERATOR_CALL'")
    share = kernels["median_ns"].sum() / trace.phases["median_ns"][0]
    assert finding.place == "bert.encoder.layer.*.attention.self"
    assert int(finding.message.partition("%")[0]) == pytest.approx(100 * share, abs=3)
    assert "pieces of scaled_dot_product_attention" in finding.message
    assert "splits the delegate" in finding.message
    assert f" of {trace.phases['median_ns'][0] / 1e6:.2g} ms) goes to" in finding.message


def test_the_advised_build_drops_what_the_advice_names_and_is_faster():
    folder = ll.sample("bert.pte").parent
    review = ll.review(folder / "bert.*.etdp.gz", folder / "bert_eager.*.etdp.gz")
    assert (review.verdict, len(review.processes.query("used"))) == ("improved", 6)
    after = sample("bert_eager.1.etdp.gz", program="bert_eager.pte", etrecord="bert_eager.etrecord")
    assert not after.findings["message"].str.contains("scaled_dot_product_attention").any()


def test_a_float_embedding_is_named_only_in_a_quantized_model():
    found = [
        sample(f"{name}.pte", etrecord=f"{name}.etrecord").findings.query("code == 'float_in_quantized'")
        for name in ("bert", "bert_int8")
    ]
    assert [len(each) for each in found] == [0, 1]
    assert "bert.embeddings.word_embeddings" in found[1]["message"].item()
    assert "ll.pte.quantize(program) quantizes them" in found[1]["message"].item()
    cured = ll.pte.quantize(sample("bert_int8.pte", etrecord="bert_int8.etrecord")).after
    assert "float_in_quantized" not in set(cured.findings["code"])


@pytest.mark.parametrize(
    ("method", "cause", "is_movable"),
    [
        ("no_such_op", "has no op for cumsum", False),
        ("integers", "does not take the dtype of mul on int64", False),
        ("first_axis", "softmax only over the last dimension", False),
        ("slice_at_position", "slice only with sizes and positions that are fixed", False),
        # A convolution under weight_norm, and one whose filter is an input.
        ("normed_filter", "computed from other weights at every call", True),
        ("given_filter", "are inputs or are computed at run time", False),
    ],
)
def test_a_kernel_that_xnnpack_cannot_take_is_given_its_cause(method, cause, is_movable):
    message = advice_on(method)["outside_delegate"]
    assert cause in message
    assert "let the partitioner" not in message
    assert (INEXACT in message, EXACT in message) == (is_movable, False)


def test_a_kernel_that_xnnpack_could_take_is_given_no_cause():
    """`x.sigmoid().relu()`, with only the config for `relu` given to the partitioner."""
    message = advice_on("left_out")["outside_delegate"]
    assert "does not show why" in message
    assert "let the partitioner take sigmoid" in message
    assert INEXACT in message


def test_no_cause_and_no_rewrite_is_claimed_for_another_backend():
    program = with_backend(sample("bert.pte"), "BoardBackend")
    trace = ll.load(path_of("bert.etdp.gz"), program=program)
    [message] = trace.findings.query("code == 'outside_delegate'")["message"]
    assert "does not show why BoardBackend" in message
    assert "XNNPACK" not in message
    assert "optimize" not in message


@pytest.mark.parametrize("names", [{}, {"etrecord": "bert.etrecord"}])
def test_the_guard_of_attention_is_offered_the_exact_rewrite_before_a_change_of_source(names):
    findings = sample("bert.etdp.gz", program="bert.pte", **names).findings
    message = findings.query("code == 'outside_delegate'")["message"].iloc[0]
    assert message.index("fully masked") < message.index(EXACT) < message.index("attn_implementation")


def test_the_kernels_of_a_guard_that_tests_for_something_else_are_offered_no_rewrite():
    program = with_numbers(sample("bert.pte"), -float("inf"), -1e4)
    findings = ll.load(ll.sample("bert.1.etdp.gz"), program=program).findings
    message = findings.query("code == 'outside_delegate'")["message"].iloc[0]
    assert "fully masked" in message and EXACT not in message
    assert "attention_guard" not in set(ll.pte.optimize(program).changes["pass_name"])


def test_only_a_pair_that_rounds_nothing_is_offered_the_exact_rewrite():
    assert EXACT in advice_on("forward", small("permutes_cancel.pte"))["permutes_cancel"]
    assert EXACT in advice_on("forward", small("quantize_pair.pte"))["quantize_pairs_cancel"]


def test_work_on_a_table_alone_is_to_be_done_once():
    """`x + table.expand(64, 64).cumsum(0).sin()`"""
    found = advice_on("constant_table")
    assert list(found) == ["constant_work"]
    assert "3 ops" in found["constant_work"]
    assert EXACT in found["constant_work"]


@pytest.mark.parametrize("method", ["table_at_position", "noise"])
def test_work_that_follows_a_scalar_input_or_random_numbers_is_not_constant(method):
    assert "constant_work" not in advice_on(method)


def test_an_expand_is_idle_only_if_it_keeps_the_shape():
    found = advice_on("idle_expand")
    assert list(found) == ["idle_copy"]
    # It reads and writes 128 by 128 floats, as do the ops on either side.
    assert "(128 KiB of 384 KiB)" in found["idle_copy"]
    assert EXACT in found["idle_copy"]
    assert "idle_copy" not in advice_on("broadcast")


def test_keys_of_the_encoder_are_a_fault_only_where_each_step_makes_them():
    """One decoder with the layers `q`, `k` and `v`: for one token, for a prompt, and with its keys as inputs."""
    message = advice_on("cross_step")["cross_attention_recomputed"]
    keys, query, attention = 2 * 64 * 8 * 8, 8 * 8, 2 * 64 * 8
    assert message.startswith(f"{keys / (keys + query + attention):.0%} of the FLOPs goes to 2 layers")
    assert "in k and v" in message
    assert "cross_attention_recomputed" not in advice_on("cross_prompt") | advice_on("cross_given")


def test_a_bound_is_held_against_the_range_in_the_record():
    [(severity, message)] = rows(
        recorded("bound_of_example").findings.query("code == 'bound_below_declared'"), "severity", "message"
    )
    assert severity == "warning"
    assert "at most 4 along dimension 0 of its input x, though the export declared up to 64" in message
    [(severity, message)] = rows(
        recorded("bounds").findings.query("code == 'bound_below_declared'"), "severity", "message"
    )
    assert severity == "note"
    assert message.startswith("open takes at most 4")


def test_products_with_no_delegate_are_offered_xnnpack():
    assert INEXACT in advice_on("forward", sample("transformer_portable.pte"))["no_delegate"]
    others = [sample("transformer_xnnpack.pte"), small("cortex_m_cnn.pte"), small("trainable.pte")]
    assert not any("no_delegate" in set(each.findings["code"]) for each in others)


@pytest.mark.parametrize("name", ["mobilenet_xnnpack", "llama", "mlp_vulkan", "mlp_coreml", "cnn_ethos_u85"])
def test_a_sound_model_has_no_needless_work(name):
    needless = {"no_delegate", "constant_work", "idle_copy", "cross_attention_recomputed", "outside_delegate"}
    assert not needless & set(sample(f"{name}.pte").findings["code"])
