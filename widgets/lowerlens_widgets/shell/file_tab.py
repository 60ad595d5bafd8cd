"""What the kernel behind a tab of JupyterLab runs. `widgets/labextension/` is the other end."""

import json
import os

from IPython.display import display

from lowerlens.base.bridge import GIVEN_FILES
from lowerlens_widgets.shell.explorer import Explorer


def show_files(paths: list[str]) -> None:
    """With no paths, those that `lowerlens FILE...` was given."""
    explorer = Explorer(*(paths or json.loads(os.environ[GIVEN_FILES])))
    # Nothing saves this tab, so it needs no picture beside the live view.
    bundle = explorer._repr_mimebundle_()
    display(bundle[0] if isinstance(bundle, tuple) else bundle, raw=True)  # type: ignore[no-untyped-call]
