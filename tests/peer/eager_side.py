"""Runs in ExecuTorch's environment, where a live model is compared with its programs. Prints what it found as JSON."""

import json
import sys
from pathlib import Path

import torch
from token_model import token_model

import lowerlens as ll
from lowerlens.comparisons.accuracy.hooking import run_eagerly
from lowerlens.models.logged import ModelInput

DATA = Path(sys.argv[1])


def state_of(model):
    hooks = sum(len(each._forward_hooks) for each in model.modules())
    return [each.training for each in model.modules()], hooks, [each.tolist() for each in model.buffers()]


def gains(model, inputs):
    """The dB that the output gains when one linear layer keeps its weights, while the others have 4 bits."""

    def ratio(kept):
        coarse = token_model().requires_grad_(False)
        for name, module in coarse.named_modules():
            if isinstance(module, torch.nn.Linear) and name != kept:
                groups = module.weight.data.view(-1, 32)
                scales = groups.abs().amax(1, keepdim=True) / 7.5
                groups.copy_((groups / scales).round().clamp(-8, 7) * scales)
        wanted = model(inputs["image"], gain=inputs["gain"])
        return float(
            10
            * (wanted.square().sum() / (coarse(inputs["image"], gain=inputs["gain"]) - wanted).square().sum()).log10()
        )

    return {
        name: ratio(name) - ratio(None) for name, each in model.named_modules() if isinstance(each, torch.nn.Linear)
    }


def main():
    torch.manual_seed(0)
    model, inputs = token_model().requires_grad_(False), {"image": torch.randn(1, 3, 24, 12), "gain": torch.ones(32)}
    found = {"gains": gains(model, inputs)}
    before = state_of(model.train())
    sound = ll.accuracy(model, DATA / "tokens.pte", inputs=inputs)
    found["sound"] = dict(zip(sound.points["module"], sound.points["sqnr_db"], strict=True))
    found["unpaired"] = sound.unpaired.query("side == 'baseline'")["module"].tolist()
    small = ll.pte.quantize(DATA / "tokens.pte", {"damped": "int4", "loud": "int4"})
    found["layers"] = (
        ll.accuracy(model, small, inputs=inputs).layers[["module", "share", "added_db"]].to_numpy().tolist()
    )
    model.loud.forward = None
    try:
        run_eagerly(model, [ModelInput((name,), each.numpy()) for name, each in inputs.items()])
    except ll.LowerlensError as error:
        found["failure"] = str(error)
    print(json.dumps(found | {"is_unchanged": state_of(model) == before}))


main()
