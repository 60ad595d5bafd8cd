"""One call of a live PyTorch model, with what each of its modules returned. The model is left as it was."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from lowerlens.base.arguments import as_array
from lowerlens.base.errors import UsageError
from lowerlens.comparisons.accuracy.eager import Eager, elements_of
from lowerlens.models.logged import Elements, ModelInput


def is_torch_module(given: object) -> bool:
    """Whoever holds one has imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(given, torch.nn.Module)


def run_eagerly(model: Any, inputs: Sequence[ModelInput]) -> Eager:
    torch, leaves = import_module("torch"), import_module("torch.utils._pytree").tree_leaves
    modules: dict[str, Elements] = {}

    def copied(value: Any, name: str) -> Elements:
        """A later op may change a tensor in place."""
        return elements_of(np.array(as_array(value, name) if torch.is_tensor(value) else value))

    def keep(name: str, _module: Any, _inputs: Any, result: Any) -> None:
        if name not in modules and (tensors := list(filter(torch.is_tensor, leaves(result)))):
            modules[name] = copied(tensors[0], name)

    args, kwargs = _arguments(torch, model, inputs)
    with ExitStack() as undoing, torch.no_grad(), _evaluating(model):
        for name, module in model.named_modules():
            if name and not isinstance(module, torch.jit.ScriptModule):
                undoing.callback(module.register_forward_hook(partial(keep, name)).remove)
        try:
            result = model(*args, **kwargs)
        except Exception as error:
            raise UsageError(
                f"The eager {type(model).__name__} failed on the program's inputs, with {type(error).__name__}: "
                f"{error}. Give the same module that was exported."
            ) from error
        ends = [each for each in leaves(result) if torch.is_tensor(each) or isinstance(each, bool | int | float)]
        outputs = {at: copied(each, "An output") for at, each in enumerate(ends)}
    matrices = {
        name: Elements("float32", tuple(module.weight.shape), partial(as_array, module.weight, name))
        for name, module in model.named_modules()
        if type(module) is torch.nn.Linear and type(module.weight.data) is torch.Tensor
    }
    return Eager(f"the eager {type(model).__name__}", modules, outputs, matrices)


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Without dropout, as it was exported. A call can change or replace buffers, such as a cache."""
    modes = [(module, module.training) for module in model.modules()]
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    try:
        for module, _ in modes:
            module.training = False
        yield
    finally:
        for module, mode in modes:
            module.training = mode
        for module, name, buffer, values in buffers:
            setattr(module, name, buffer)
            # An expanded buffer cannot be written, and so has not changed.
            if 0 not in buffer.stride() and not buffer.equal(values):
                buffer.copy_(values)


def _arguments(torch: Any, model: Any, inputs: Sequence[ModelInput]) -> tuple[list[Any], dict[str, Any]]:
    """Nested as they were at export. Floats take the model's type, so a half build can be held to a float32 model."""
    like = next((each for each in model.parameters() if each.is_floating_point()), None)
    tree: dict[Any, Any] = {}
    for at, (path, value) in enumerate(inputs):
        if isinstance(value, np.ndarray):
            is_float = "float" in value.dtype.name
            value = torch.tensor(value.astype(np.float32) if is_float and value.itemsize < 4 else value)
            value = value if like is None else value.to(like.device, like.dtype if is_float else None)
        *outer, last = path or (at,)
        branch = tree
        for key in outer:
            branch = branch.setdefault(key, {})
        branch[last] = value
    nested = {key: _with_tuples(each) for key, each in tree.items()}
    kwargs = {key: each for key, each in nested.items() if isinstance(key, str)}
    return [each for key, each in nested.items() if key not in kwargs], kwargs


def _with_tuples(branch: Any) -> Any:
    if not isinstance(branch, dict):
        return branch
    items = {key: _with_tuples(each) for key, each in branch.items()}
    return tuple(items.values()) if all(isinstance(key, int) for key in items) else items
