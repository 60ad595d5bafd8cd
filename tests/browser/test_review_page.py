"""The review's view says all that its frames do."""

import pandas as pd
from playwright.sync_api import expect

import lowerlens as ll
from browser.test_pages import opened
from common import written_trace
from driving import type_into
from lowerlens.base.units import format_ns
from lowerlens.comparisons.review.result import Review
from lowerlens.comparisons.review.wording import explanations
from lowerlens_widgets.review.data import review_scene


def reviewed(old, new):
    return ll.review(*([written_trace([(op, ns + at) for op, ns in ops], 2) for at in range(3)] for ops in (old, new)))


def with_frames(review, **frames):
    return Review(review.name, review.verdict, dict(review.frames) | frames, review.allow_inconclusive)


def test_no_two_ops_have_one_label():
    review = reviewed([("a", 900), ("b", 500)], [("a", 900), ("b", 500)])
    a = review.ops.query("op.str.contains('a')").head(1)
    gone = a.assign(candidate_instruction=pd.NA, verdict="removed").astype(a.dtypes)
    labels = review_scene(with_frames(review, ops=pd.concat([review.ops, a, gone], ignore_index=True))).data["label"]
    assert labels.is_unique
    assert labels.iloc[-1].endswith("at 0, removed")


def test_notes_phases_modules_and_the_basis_of_a_ratio_are_shown(page, tmp_path):
    trace = ll.load(ll.sample("llama.etdp.gz"), program=ll.sample("llama.pte"), etrecord=ll.sample("llama.etrecord"))
    review = ll.review([trace], [trace])
    review = with_frames(review, ops=review.ops.assign(basis="peers"))
    opened(page, review, tmp_path)
    expect(page.locator(".ll-note")).to_have_text(explanations(review.frames))
    assert len(review.phases) > 1
    drawn = review.ops["phase"][review.spans["row"][0]]
    expect(page.get_by_text(f"A run of {drawn}", exact=True)).to_be_visible()
    for phase in review.phases.itertuples():
        expect(page.locator(".ll-phases tr", has_text=phase.phase)).to_contain_text(format_ns(phase.baseline_ns))
    page.locator(".ll-rows .ll-row").first.click()
    expect(page.locator(".ll-details")).to_contain_text("Relative to the other ops of its kind")
    page.get_by_role("button", name="Modules").click()
    expect(page.locator(".ll-caption")).to_contain_text(f"{len(review.modules):,} modules")
    module = review.modules.query("module.str.endswith('.mlp') or module.str.endswith('.feed_forward')").iloc[0]
    type_into(page.get_by_label("Search"), f"{module.phase} {module.module}")
    page.get_by_title(f"{module.phase}: {module.module}", exact=True).click()
    expect(page.locator(".ll-details")).to_contain_text(f"{format_ns(module.baseline_ns)} →")


def test_the_table_opens_on_what_explains_the_verdict(page, tmp_path):
    slow, fast = [("a", 9000), ("b", 50_000), ("c", 7000)], [("a", 9000), ("b", 10_000), ("c", 7000)]
    for verdict, sides in {"faster": (slow, fast), "slower": (fast, slow)}.items():
        (folder := tmp_path / verdict).mkdir()
        opened(page, reviewed(*sides), folder)
        expect(page.locator(".ll-rows .ll-row").first).to_contain_text(verdict)
