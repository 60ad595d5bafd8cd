"""False alarms and power of a review, on new real recordings: python power.py FOLDER NUMBER...

It needs LOWERLENS_PEER_PYTHON. Each number draws a model, which is exported and recorded unless the folder has it: ten
processes of it, ten more of the same, and ten with one layer a tenth wider. A trial is any stretch of turns.
"""

import os
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import lowerlens as ll
from lowerlens.comparisons.settling import Settling
from lowerlens.comparisons.trace_files import profile_of
from lowerlens.comparisons.verdicts import gather_both, judge
from lowerlens.formats.executorch.runtime.recording import plan_recording, run_builds

PEER, TURNS = os.environ["LOWERLENS_PEER_PYTHON"], 10
SIDES = {"base": "base.pte", "again": "base.pte", "slower": "slower.pte"}


def record(root, numbers):
    if missing := [each for each in numbers if not (root / each / "slower.pte").exists()]:
        environment = os.environ | {"PATH": f"{Path(PEER).parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(
            [PEER, Path(__file__).with_name("power_exports.py"), root, *missing], check=True, env=environment
        )
    for folder in (root / each for each in numbers if not (root / each / "0").exists()):
        plan = plan_recording({side: folder / name for side, name in SIDES.items()}, None, PEER, processes=TURNS)
        run_builds(plan, folder, with_outputs=False)


def profiles(folder, with_programs):
    for number, name in enumerate(SIDES.values()):
        program = ll.load(folder / name) if with_programs else None
        paths = (folder / str(number) / f"{Path(name).stem}.{turn}.etdp" for turn in range(1, TURNS + 1))
        yield [profile_of(ll.load(path, program=program, alone=True)) for path in paths]


def verdict(old, new, first, count, settles):
    """Settling goes on with the next turns, around the end, for as many as were recorded."""
    old, new = ([*side[first:], *side[:first]] for side in (old, new))
    settling, judged = Settling(True), 0
    while settles and count < TURNS and not settling.is_firm_with([old[judged:count], new[judged:count]]):
        judged, count = count, min(2 * count, TURNS)
    return judge(*gather_both(dict(enumerate(old[:count])), dict(enumerate(new[:count])))).verdict


def main(root, numbers):
    record(root, numbers)
    counts = defaultdict(Counter)
    for number in numbers:
        for with_programs in (False, True):
            base, again, slower = profiles(root / number, with_programs)
            for count, settles in ((3, False), (5, False), *[(3, True), (5, True)] * with_programs):
                own = counts["with programs" if with_programs else "traces alone", count, settles]
                for first in range(TURNS - count + 1):
                    same = verdict(base, again, first, count, settles)
                    caught = [verdict(each, slower, first, count, settles) == "regressed" for each in (base, again)]
                    own.update(unchanged=1, alarms=int(same in ("regressed", "improved")), wider=2, caught=sum(caught))
                    own.update({"inconclusive": int(same == "inconclusive"), f"missed in {number}": 2 - sum(caught)})
    for (given, count, settles), own in counts.items():
        print(f"{given}, {count} processes{' and settling' * settles}:", dict(+own))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
