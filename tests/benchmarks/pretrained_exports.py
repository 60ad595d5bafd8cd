"""Export the benchmarks' pretrained models, in ExecuTorch's environment: python pretrained_exports.py FOLDER NAME...

Each gets NAME.pte and NAME.etrecord, and NAME.npz with batches of real text. The text is Python's own reference manual.
"""

import logging
import re
import sys
import warnings
from pathlib import Path
from pydoc_data.topics import topics

import executorch.kernels.quantized  # noqa: F401
import numpy as np
import torch
import transformers
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from torchao import quantization
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

MINILM, SMOLLM = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, BATCHES = 128, 32


class Embedder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(MINILM, add_pooling_layer=False)

    def forward(self, tokens, mask):
        states, weights = self.bert(tokens, mask).last_hidden_state, mask.unsqueeze(-1).float()
        return (states * weights).sum(1) / weights.sum(1)


class Predictor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.AutoModelForCausalLM.from_pretrained(
            SMOLLM, dtype=torch.float32, attn_implementation="eager"
        )

    def forward(self, tokens):
        return self.net(tokens, use_cache=False).logits


class Stack(torch.nn.Module):
    """The eight linear layers of MiniLM's first four feed-forward blocks, each cut to a sixth of its width."""

    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.ModuleList()
        for layer in Embedder().bert.encoder.layer[:4]:
            block = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64))
            for ours, theirs in ((block[0], layer.intermediate.dense), (block[2], layer.output.dense)):
                ours.weight.data = theirs.weight[: ours.out_features, : ours.in_features].detach().clone()
            self.blocks.append(block)

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return x


def paragraphs():
    found = (" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
    return list(dict.fromkeys(each for each in found if len(each) > 200 and re.fullmatch(r"[A-Z][^=|>]*\.", each)))


def sentences():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    encoded = tokenizer(paragraphs()[::7][:BATCHES], padding="max_length", max_length=TOKENS, truncation=True)
    return {"tokens": np.array(encoded.input_ids)[:, None], "mask": np.array(encoded.attention_mask)[:, None]}


def running_text():
    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM)("\n\n".join(paragraphs()[:100])).input_ids
    return {"tokens": np.array(tokens[: BATCHES * TOKENS]).reshape(BATCHES, 1, TOKENS)}


def with_pt2e(model, inputs):
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    # It would turn the scalars of integer arithmetic into floats, which the mask's indices do not survive.
    quantizer.transform_for_annotation = lambda graph: graph
    prepared = prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)
    prepared(*inputs)
    return convert_pt2e(prepared)


def noise():
    return {"x": np.random.default_rng(0).standard_normal((6, 16, 64), np.float32)}


def with_torchao(model):
    """The plain recipe: int4 in groups of 32 for every linear layer, and an int8 table."""
    table, weights = model.net.model.embed_tokens, model.net.lm_head.weight
    table.padding_idx, table.weight = None, torch.nn.Parameter(weights.clone(), requires_grad=False)
    config = quantization.IntxWeightOnlyConfig(torch.int8, quantization.PerAxis(0))
    quantization.quantize_(model, config, lambda module, _: module is table)
    quantization.quantize_(
        model, quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, quantization.PerGroup(32))
    )
    return model


def export(name, stem):
    kinds = {"minilm": (Embedder, sentences), "smollm": (Predictor, running_text), "stack": (Stack, noise)}
    model, batches = (make() for make in kinds[name.partition("_")[0]])
    model, inputs = (
        model.eval().requires_grad_(False),
        tuple(torch.tensor(each[0].tolist()) for each in batches.values()),
    )
    model = with_pt2e(model, inputs) if name == "minilm_pt2e" else model
    model = with_torchao(model) if name == "smollm_torchao" else model
    shapes = ({1: torch.export.Dim("length", max=TOKENS)},) * 2 if name == "minilm_dynamic" else None
    lowered = exir.to_edge_transform_and_lower(
        torch.export.export(model, inputs, dynamic_shapes=shapes),
        partitioner=[XnnpackPartitioner()],
        generate_etrecord=True,
    ).to_executorch(exir.ExecutorchBackendConfig(do_quant_fusion_and_const_prop=name == "smollm_torchao"))
    with stem.with_suffix(".pte").open("wb") as file:
        lowered.write_to_file(file)
    lowered.get_etrecord().save(stem.with_suffix(".etrecord"))
    np.savez(stem.with_suffix(".npz"), **batches)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for each in sys.argv[2:]:
        export(each, Path(sys.argv[1], each))
