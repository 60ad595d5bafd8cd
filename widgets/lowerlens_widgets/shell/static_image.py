"""The static picture that is displayed after a live view, for a saved notebook, GitHub and nbconvert.

It is an output of its own for two reasons. JupyterLab prefers a widget to a picture in the same output even when the
widget is gone, and the live view need not wait for matplotlib.
"""

import base64
import secrets
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from html import escape
from io import BytesIO
from typing import Any

from IPython.display import publish_display_data

from lowerlens.base.errors import LowerlensError
from lowerlens.base.model import Model
from lowerlens.base.private_paths import without_private_paths
from lowerlens.base.progress import working
from lowerlens.base.units import printable
from lowerlens_widgets.shell.scene import Scene

_NOTE = "Run this cell for the live view."
# Drawing holds the interpreter and a CPU, which the live view needs first to reach the browser and be drawn.
_HEAD_START_S = 0.25
# The picture hides while its widget is beside it, or outside Jupyter anywhere in the page. It hides JupyterLab's
# "model not found" once the widget is gone.
_STYLE = (
    "<style>.jp-OutputArea-child:has(.{mark}) ~ :has(.{mark}-image),"
    "body:has(.{mark}):not(:has(.jp-OutputArea-child)) .{mark}-image,"
    ".jp-OutputArea-child:has(> .jp-OutputArea-output.jupyter-widgets):has(+ * .{mark}-image)"
    "{{display:none}}</style>"
)


def _png(scene: Scene | None) -> str | None:
    if scene is not None and isinstance(scene.subject, Model):
        # Nobody asked for this figure, so a glyph that its font lacks is not worth a warning, nor its time a line.
        with suppress(LowerlensError), warnings.catch_warnings(action="ignore"), working(""):
            scene.subject.plot().savefig(image := BytesIO(), format="png", dpi=90)
            return base64.b64encode(image.getvalue()).decode()
    return None


def _text(words: str) -> str:
    return escape(printable(without_private_paths(words)))


def _picture(mark: str, scene: Scene | None, errors: Sequence[str]) -> dict[str, str]:
    png = _png(scene)
    headline = _text(scene.headline) if scene else "The lowerlens explorer"
    picture = f'<img src="data:image/png;base64,{png}" alt="{headline}" style="max-width:100%">' if png else headline
    banners = "".join(f"<div><b>Error:</b> {_text(error)}</div>" for error in errors)
    html = (
        f'{_STYLE.format(mark=mark)}<div class="{mark}-image tex2jax_ignore mathjax_ignore">'
        f'{banners}{picture}<div style="opacity:.65">{_NOTE}</div></div>'
    )
    return {"text/plain": _NOTE, "text/html": html} | ({"image/png": png} if png else {})


def display_with_image(widget: Any, scene: Scene | None, errors: Sequence[str] = ()) -> str:
    """Gives the mark by which `replace_image` finds the picture."""
    mark = f"ll-{secrets.token_hex(6)}"
    widget.add_class(mark)
    publish_display_data(*widget._repr_mimebundle_())  # type: ignore[no-untyped-call]
    if scene is not None and isinstance(scene.subject, Model):
        time.sleep(_HEAD_START_S)
    publish_display_data(_picture(mark, scene, errors), transient={"display_id": mark})  # type: ignore[no-untyped-call]
    return mark


def replace_image(mark: str, scene: Scene | None, errors: Sequence[str]) -> None:
    publish_display_data(_picture(mark, scene, errors), transient={"display_id": mark}, update=True)  # type: ignore[no-untyped-call]
