"""A line of the user's code, as people know it. A notebook's kernel names each cell like a file that does not exist."""

import linecache
import sys

from lowerlens.base.units import clipped

_MOST_LETTERS = 100


def source_line(file: str, line: int) -> str:
    """`model.py:12` or, for a cell that ran in this very kernel, In[3]:12 and that line's code in backticks."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    # IPython 7 does not name its cells.
    name_cell = shell and getattr(shell.compile, "format_code_name", None)
    # Only a name that IPython gave out is looked up, so no file is ever opened because a program names it.
    if not name_cell or (cell := name_cell(file)) is None:
        return f"{file}:{line}"
    code = clipped(linecache.getline(file, line).strip(), _MOST_LETTERS)
    return f"{cell[1]}:{line}" + (code and f" `{code}`")
