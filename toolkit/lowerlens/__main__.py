"""The entry point of the `lowerlens` command and of `python -m lowerlens`.

Nothing that can fail is imported at the top, because Python exits with 1 on a failed import, and here 1 means a
regression.
"""

import os
import signal
import sys
import traceback

from lowerlens.base.errors import CRASHED, LowerlensError
from lowerlens.base.gc_pause import collector_paused


def run() -> None:
    if sys.stderr is None:  # Progress bars need somewhere to go.
        sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    try:
        with collector_paused():
            from lowerlens.cli import main
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BaseException as error:  # noqa: BLE001 - shown in full
        is_usage = isinstance(error, LowerlensError)
        try:
            print(f"lowerlens: {error}" if is_usage else traceback.format_exc(), file=sys.stderr, flush=True)
        finally:  # Neither a failure to print nor the flush at exit may change the status.
            os._exit(2 if is_usage else CRASHED)
    # On Windows click would expand every argument, even a quoted glob that stands for one side or a pattern of modules.
    main(prog_name="lowerlens", windows_expand_args=False)


if __name__ == "__main__":
    run()
