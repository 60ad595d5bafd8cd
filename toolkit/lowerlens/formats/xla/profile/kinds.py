"""Whether time is compute, a collective or a transfer. It is unknown unless something here says which.

Collectives and transfers are those of XProf: by a TPU op's `hlo_category`, and by the name of a GPU's kernel.
"""

import re

from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.flow import CALLERS
from lowerlens.formats.xla.hlo.index import COLLECTIVE, Index, Indexed, is_done, started_by

KINDS = COMPUTE, COMMUNICATION, TRANSFER, CONTAINER, UNKNOWN = (
    "compute",
    "collective",
    "transfer",
    "container",
    "unknown",
)


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


_PLUMBING = _words(
    "add-dependency after-all bitcast constant domain get-tuple-element opt-barrier parameter reshape tuple"
)
# Started asynchronously, these are a prefetch or an offload. On their own, all but a copy are compute.
_MOVES = _words("copy dynamic-slice dynamic-update-slice slice")
_ARITHMETIC = _words(
    """abs acos acosh add and asin asinh atan atan2 atanh batch-norm-grad batch-norm-inference batch-norm-training
    bitcast-convert broadcast cbrt ceil cholesky clamp compare complex concatenate convert convolution cosh cosine
    count-leading-zeros divide dot dynamic-reshape erf exponential exponential-minus-one fft floor fma gather
    get-dimension-size imag iota is-finite log log-plus-one logistic map maximum minimum mulhi multiply negate not or
    pad partition-id popcnt power ragged-dot real reduce reduce-precision reduce-window remainder replica-id reverse
    rng rng-bit-generator rng-get-and-update-state round-nearest-afz round-nearest-even rsqrt scaled-dot scatter select
    select-and-scatter set-dimension-size shift-left shift-right-arithmetic shift-right-logical sign sine sinh sort sqrt
    stochastic-convert subtract tan tanh topk transpose triangular-solve xor"""
)
_LOCAL = _PLUMBING | _MOVES | _ARITHMETIC
# JAX names an instruction after its primitive.
_PRIMITIVES = _words(
    """add-any argmax argmin broadcast-in-dim conv-general-dilated convert-element-type cos cumsum div dot-general eq
    exp ge gt integer-pow le lt max min mul ne neg pow reduce-max reduce-min reduce-sum rev scatter-add select-n sin
    square squeeze sub top-k"""
)
_TRANSFER = re.compile(r"(copy|(dynamic-(update-)?)?slice)-(start|update|done)\b|(in|out)feed\b")
_COLLECTIVE_NAME = re.compile(r"p(sum|max|min|permute)(-invariant|-scatter)?\b|async-collective-")
# Libraries that work on one device, and XLA's own helpers. Any other target is free to communicate.
_LOCAL_TARGET = re.compile(
    r"__(cublas|cudnn|onednn|cub)\$|(lapack|blas|cublas|cusolver|cusparse|hipblas|hipsolver|hipsparse)_"
    r"|(cu|hip)_(threefry|lu_pivots|cholesky)|xla\.gpu\.ext\.cub_sort"
    r"|(TopK|__gpu\$TopK|ApproxTopK|PartialReduce|AllocateBuffer|ConcatBitcast|AssumeGatherIndicesInBound"
    r"|GatherScatterIndicesBitpacked|X64(Combine|SplitHigh|SplitLow)|PadToStatic|SliceToDynamic|Cholesky|Qr|Eigh"
    r"|LuDecomposition)$"
)
_COLLECTIVE_CATEGORY = re.compile(rf"{COLLECTIVE.pattern}|megacore fusion|host (send|recv)")
_COLLECTIVE_KERNEL = re.compile(r"(void )?([nr]ccl|msccl|nvshmem)", re.IGNORECASE)
# ROCm copies and fills with kernels of its runtime.
_COPY_KERNEL = re.compile(r"mem(cpy|set)|__amd_rocclr_(copy|fill)Buffer", re.IGNORECASE)
_LIBRARY_KERNEL = re.compile(
    r"(void )?(Cijk_|nvjet_|cudnn|cublas|cutlass(::Kernel|3x_|_[0-9]+_)|sm[0-9]+_xmma_|cub::|splitKreduce_kernel"
    r"|gemv[0-9A-Z]|(volta|turing|ampere)_\w*gemm)"
)
_OPCODE = re.compile(r" ([a-z][a-z0-9-]*+)\(")


def _of_target(target: str) -> str:
    if target.startswith("AsyncCollective"):
        return COMMUNICATION
    if target in ("MoveToHost", "MoveToDevice"):
        return TRANSFER
    return COMPUTE if _LOCAL_TARGET.match(target) else UNKNOWN


def _of_opcode(opcode: str, target: str = "") -> str:
    if opcode == "custom-call":
        return _of_target(target)
    if COLLECTIVE.match(opcode):
        return COMMUNICATION
    if opcode == "copy" or _TRANSFER.match(opcode):
        return TRANSFER
    return COMPUTE if opcode in _LOCAL else UNKNOWN


def instruction_kind(index: Index, each: Indexed) -> str:
    """By all that it runs. The end of asynchronous work is the wait for it, which is never compute."""
    start = started_by(each)
    inside = [one for one, _ in index.inside(start)]
    work = [one for one in inside if not (one.opcode in (*CALLERS, "fusion", "async-start") and index.called(one))]
    work = [one for one in work if one.opcode not in _PLUMBING]
    if start.opcode == "async-start" and work and all(one.opcode in _MOVES for one in work):
        return TRANSFER
    # A copy amid other work is a part of that.
    others = {_of_opcode(one.opcode, text(one.stored.custom_call_target)) for one in work if one.opcode != "copy"}
    kinds = others or ({TRANSFER} if work else set())
    if each.opcode in CALLERS and len(kinds) > 1:
        return UNKNOWN
    kind = next((kind for kind in (COMMUNICATION, UNKNOWN, COMPUTE, TRANSFER) if kind in kinds), COMPUTE)
    return UNKNOWN if kind == COMPUTE and is_done(each) else kind


def name_kind(op: str) -> str:
    """Without HLO: XLA names an instruction after its opcode or what it fused, or JAX after its primitive."""
    name = op.partition(".")[0].replace("_", "-").rstrip("0123456789-")
    if name in ("while", "cond", "conditional"):
        return CONTAINER
    if _COLLECTIVE_NAME.match(name):
        return COMMUNICATION
    if (kind := _of_opcode(name.removeprefix("wrapped-"))) != UNKNOWN or name.endswith(("-start", "-done")):
        return kind
    return COMPUTE if name in _PRIMITIVES or "fusion" in name.split("-") else UNKNOWN


def text_kind(instruction: str) -> str:
    """Without HLO, for a TPU's event, whose name is the text of its instruction."""
    name = instruction.lstrip("%").partition(" ")[0]
    if not (match := _OPCODE.search(instruction)) or _COLLECTIVE_NAME.match(name):
        return name_kind(name)
    if match[1] in CALLERS:
        return CONTAINER
    if match[1] == "fusion":
        if COLLECTIVE.match(instruction.partition(" calls=")[2].lstrip("%")):
            return COMMUNICATION
        return UNKNOWN if "kind=kCustom" in instruction else COMPUTE
    if match[1].startswith("async-"):
        return kind if (kind := name_kind(name)) in (COMMUNICATION, TRANSFER) else UNKNOWN
    return _of_opcode(match[1], instruction.partition('custom_call_target="')[2].partition('"')[0])


def with_category(kind: str, category: str) -> str:
    """A TPU's compiler says what each op is. A product that has a collective fused into it is a product."""
    if kind == CONTAINER:
        return kind
    if _COLLECTIVE_CATEGORY.match(category):
        return COMMUNICATION
    if category == "convolution fusion":
        return COMPUTE
    if kind == UNKNOWN and category in ("loop fusion", "input fusion", "output fusion", "data formatting"):
        return COMPUTE
    return kind


def kernel_kind(kernel: str, op_kind: str, namesake_kind: str | None) -> str:
    """Of one event on a GPU's stream. XLA names its own kernels after an instruction, whose kind is the last."""
    if _COLLECTIVE_KERNEL.match(kernel) or op_kind == COMMUNICATION:
        return COMMUNICATION
    if _COPY_KERNEL.match(kernel):
        return TRANSFER
    if op_kind not in (UNKNOWN, CONTAINER):
        return op_kind
    if _LIBRARY_KERNEL.match(kernel):
        return COMPUTE
    return UNKNOWN if namesake_kind in (None, CONTAINER) else str(namesake_kind)
