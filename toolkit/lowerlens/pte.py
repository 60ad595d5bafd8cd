"""ExecuTorch programs (.pte), their data files (.ptd) and bundles (.bpte), and the rewrites of a program."""

from lowerlens.formats.executorch.optimizer.context_length import limit_context
from lowerlens.formats.executorch.optimizer.exposing import expose
from lowerlens.formats.executorch.optimizer.pipeline import optimize
from lowerlens.formats.executorch.pte.bundle import Bundle
from lowerlens.formats.executorch.pte.datafile import DataFile
from lowerlens.formats.executorch.pte.program import Program
from lowerlens.formats.executorch.quantizer.quantizing import quantize
from lowerlens.formats.executorch.quantizer.sensitivity import sensitivity
from lowerlens.formats.executorch.quantizer.tuning import tune
from lowerlens.formats.executorch.rewrites.methods import keep_methods
from lowerlens.formats.executorch.rewrites.rearrange import (
    deduplicate,
    extract_delegate_segments,
    inline_delegate_segments,
)
from lowerlens.formats.executorch.rewrites.replan_memory import replan_memory
from lowerlens.formats.executorch.rewrites.weight_files import join_weights, split_weights

# The commands ask it, and may not import the family themselves.
from lowerlens.formats.executorch.runtime.runners import runner_at_hand as runner_at_hand
from lowerlens.models.precision import Quantization, Sensitivity, Tuning

__all__ = [
    "Bundle",
    "DataFile",
    "Program",
    "Quantization",
    "Sensitivity",
    "Tuning",
    "deduplicate",
    "expose",
    "extract_delegate_segments",
    "inline_delegate_segments",
    "join_weights",
    "keep_methods",
    "limit_context",
    "optimize",
    "quantize",
    "replan_memory",
    "sensitivity",
    "split_weights",
    "tune",
]
