"""No figure cuts its text at an edge, and what is shortened keeps its numbers."""

import re

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import lowerlens as ll
from common import sample
from lowerlens_widgets.shell import figures
from lowerlens_widgets.shell.fitting import shortened
from precisions import example_tuning

ADVICE = "WIDE WORDS: 1,024 MATMULS OF $W$ TAKE 9.5e-07 s, so export the model again with the option that fuses them. "


def cut_texts(figure, monkeypatch):
    """Of those that are drawn, which the labels of ticks beyond an axis are not."""
    cut, draw = [], Text.draw

    def watched(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text() and not (text.get_clip_on() and text.get_clip_box()):
            box = text.get_window_extent(renderer)
            cut.extend([text.get_text()] * bool(box.x0 < 0 or box.x1 > figure.bbox.x1 or box.y1 > figure.bbox.y1))

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", watched)
        FigureCanvasAgg(figure).draw()
    return cut


def test_a_long_title_and_caption_are_wrapped_and_lose_no_word(monkeypatch):
    figure, (axes,) = figures.new_figure("m" * 150 + ".pte", ADVICE * 4, 4)
    axes.set_yticks([0], ["a label that pushes the axes far to the right of the figure"])
    figures.caption(axes, ADVICE * 2)
    assert cut_texts(figure, monkeypatch) == []
    assert re.sub(r"[\s\\]", "", figure.get_suptitle()).endswith(ADVICE.replace(" ", "") * 4)
    assert axes.get_title("left").count("fuses them") == 2


@pytest.mark.parametrize(
    "make",
    [
        example_tuning,
        lambda: ll.check(sample("tagger.pte"), max_size="1KB", max_ram="1KB"),
        lambda: ll.review(ll.sample("baseline"), ll.sample("candidate")),
    ],
)
def test_a_figure_keeps_its_text_inside(make, monkeypatch):
    assert cut_texts(make().plot(), monkeypatch) == []


def test_a_path_loses_its_middle_and_a_number_is_whole_or_gone():
    path = "bert.encoder.layer.11.attention.self.query"
    assert [shortened(path, most) for most in (34, 22)] == ["bert…layer.11.attention.self.query", "bert…11…self.query"]
    text = "error 9.5e-07 in 1,024 rows of 12.5 KiB"
    for most in range(1, len(text)):
        assert len(shown := shortened(text, most)) <= most
        assert not re.search(r"\d", re.sub(r"9\.5e-07|1,024|12\.5 KiB", "", shown))
