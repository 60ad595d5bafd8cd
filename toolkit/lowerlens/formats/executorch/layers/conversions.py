"""The modules of the conversions that PT2E adds, which it leaves in the root though each serves one layer."""

from lowerlens.formats.executorch.etrecord.graph import EdgeNode
from lowerlens.formats.executorch.layers.tasks import Task, TaskOrigin
from lowerlens.models.layers.tree import ROOT, common_module


def is_conversion(task: Task) -> bool:
    return task.kind == "convert" or "quantize_" in task.op or "choose_qparams" in task.op


def is_quantizing(node: EdgeNode) -> bool:
    return node.target.startswith("quantized_decomposed.") and ("quantize_" in node.target or "qparams" in node.target)


def is_stray(node: EdgeNode) -> bool:
    """torchao's `quantize_` gives its own conversions their layer."""
    return is_quantizing(node) and not node.module


def place_conversions(tasks: list[Task], origins: list[TaskOrigin], positions: list[int]) -> None:
    """One that ends a quantized stretch serves the op before it, and any other the ops that read it."""
    strays = set(positions)
    # Backwards, so that a chain of them is found from its end.
    for position in reversed(positions):
        task = tasks[position]
        before = common_module(origins[each].module for each in task.sources[:1] if each not in strays)
        after = common_module(origins[each].module for each in task.readers)
        sides = (before, after) if _dequantizes(task) else (after, before)
        if (module := next((each for each in sides if each is not None), None)) is not None:
            origins[position] = TaskOrigin(module, "neighbour", None, origins[position].op, origins[position].nodes)
    for position in (each for each in positions if origins[each].module is None):
        module = common_module(origins[each].module for each in tasks[position].sources)
        found_by = "record" if module is None else "neighbour"
        origins[position] = origins[position]._replace(module=module or ROOT, found_by=found_by)


def _dequantizes(task: Task) -> bool:
    if task.inputs and task.outputs:
        return "float" not in task.inputs[0].shape.dtype and "float" in task.outputs[0].shape.dtype
    return "dequantize" in task.op
