"""Models without scopes, against the roles, weights and FLOPs that follow from their definitions."""

from collections import Counter
from functools import cache

import lowerlens as ll
from common import read_json
from corpus import each_in_corpus
from lowerlens.formats.xla.hlo.program import Hlo, parse_proto
from lowerlens.formats.xla.thunks.executable import contents_of

TRUTHS = "jax_models/*.truth.json"


@cache
def case(path):
    truth = read_json(path)
    return ll.load(path.with_name(truth["file"])), truth


def flops_by_module(layers):
    return layers.operations.query("flops > 0").groupby("module", dropna=False)["flops"].sum().to_dict()


def is_executable(path):
    return read_json(path)["file"].endswith(".bin.gz")


@each_in_corpus(TRUTHS)
def test_each_argument_has_its_role(path):
    artifact, truth = case(path)
    assert dict(zip(artifact.parameters["name"], artifact.parameters["role"], strict=True)) == truth["roles"]


@each_in_corpus(TRUTHS, keep=is_executable)
def test_each_weight_is_in_its_module_and_so_is_its_optimizers_state(path):
    artifact, truth = case(path)
    weights = artifact.layers().weights.drop_duplicates("weight").query("module_from == 'argument'")
    assert weights.groupby("module")["size_bytes"].sum().to_dict() == truth["weight_bytes"]
    state = artifact.parameters.query("role == 'optimizer'").groupby("module")["size_bytes"].sum().to_dict()
    # Every case that trains uses AdamW, which has two moments.
    assert state == {name: 2 * size for name, size in truth["weight_bytes"].items() if truth["role_bytes"]["optimizer"]}


@each_in_corpus(TRUTHS, keep=is_executable)
def test_every_product_is_in_its_instance(path):
    artifact, truth = case(path)
    assert flops_by_module(artifact.layers()) == Counter(truth["flops"]) + Counter(truth["weightless_flops"])


@each_in_corpus(TRUTHS, keep=lambda path: "functions" in read_json(path))
def test_where_the_weights_name_no_module_the_functions_do(path):
    artifact, truth = case(path)
    proto = parse_proto(contents_of(artifact).module.SerializeToString())
    for computation in proto.hlo_module.computations:
        for each in computation.instructions:
            if each.metadata.op_name.startswith(b"params["):
                each.metadata.op_name = b"params[%d]" % each.parameter_number
    assert flops_by_module(Hlo("flat", proto).layers()) == truth["functions"]
