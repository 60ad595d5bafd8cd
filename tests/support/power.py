"""False alarms and power of a review, on the corpus's real recordings, on which its thresholds were chosen.

Each folder has nine processes of a program, nine more of the same, and nine with one layer a tenth wider. A trial is
any stretch of consecutive turns.
"""

import lzma
from collections import Counter
from functools import cache

import lowerlens as ll
from corpus import CORPUS
from lowerlens.comparisons.trace_files import profile_of
from lowerlens.comparisons.verdicts import gather, judge

FOLDERS, TURNS = ("blocks", "convs"), 9


@cache
def profile(folder, side, turn):
    return profile_of(ll.load(lzma.decompress((CORPUS / f"subtle/{folder}/{side}.{turn}.etdp.xz").read_bytes())))


def outcomes(processes):
    """Of the `trials`, how many were false alarms, and how many caught the wider layer."""
    counts = Counter()
    for folder in FOLDERS:
        for first in range(1, TURNS - processes + 2):
            own = {
                side: [profile(folder, side, first + at) for at in range(processes)]
                for side in ("base", "again", "slower")
            }
            sides = {side: gather(each) for side, each in own.items()}
            for one, other in (("base", "again"), ("again", "base")):
                counts["trials"] += 1
                counts["alarms"] += judge(sides[one], sides[other]).verdict in ("regressed", "improved")
                counts["caught"] += judge(sides[one], sides["slower"]).verdict == "regressed"
    return counts
