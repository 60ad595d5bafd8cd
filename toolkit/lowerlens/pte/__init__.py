"""ExecuTorch programs (.pte), their data files (.ptd) and bundles (.bpte), and the cores that rewrite a program."""

from lowerlens.pte.bundle import Bundle
from lowerlens.pte.cores import deduplicate, extract_delegate_segments, inline_delegate_segments, replan_memory
from lowerlens.pte.datafile import DataFile
from lowerlens.pte.program import Program

__all__ = [
    "Bundle",
    "DataFile",
    "Program",
    "deduplicate",
    "extract_delegate_segments",
    "inline_delegate_segments",
    "replan_memory",
]
