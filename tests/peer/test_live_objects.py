"""What a notebook holds gives what its saved files give. One Python makes all the checks, since it is slow to start."""

import subprocess
from pathlib import Path

from executorch_peer import BORROW_PACKAGES, PEER, needs_peer, peer_environment

pytestmark = needs_peer


def test_live_objects_equal_their_files(tmp_path):
    script = f"{BORROW_PACKAGES}; import runpy; runpy.run_path({str(Path(__file__).with_name('live_side.py'))!r})"
    done = subprocess.run([PEER, "-c", script, tmp_path], capture_output=True, text=True, env=peer_environment())
    assert done.returncode == 0, done.stderr[-8000:]
