"""Which scheme is requested for each layer, and which it gets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from lowerlens.base.arguments import as_names, check_type
from lowerlens.base.errors import UsageError
from lowerlens.base.units import listed
from lowerlens.formats.executorch.quantizer.layers import Layer, Weights, refusal
from lowerlens.models.layers.patterns import matching
from lowerlens.models.precision import EMBEDDING, check_scheme

# What a layer gets if it cannot take a scheme. That is never a coarser one.
_FALLBACKS = {"int4": "int8", "int8": "float16", "int8_weights": "float16", "float16": None}
_BITS = {"int4": 4, "int8": 8, "int8_weights": 8, "float16": 16, None: 32}
# By the name of a layer. One that is left out stays in float32.
Wishes: TypeAlias = Mapping[str, str | None]


class Choice(NamedTuple):
    layer: Layer
    wanted: str
    scheme: str | None
    # Why the two differ.
    reason: str | None


def layers_matching(patterns: Sequence[str], layers: Sequence[Layer]) -> dict[str, list[str]]:
    has_modules = any("#" not in each.name for each in layers)
    noun = "linear layer, convolution or embedding"
    try:
        return matching(patterns, (each.name for each in layers), noun)
    except UsageError as error:
        if has_modules:
            raise
        raise UsageError(f"{error} The names of modules are in the program's .etrecord, which was not given.") from None


def wishes_of(scheme: Any, keep: Any, layers: Sequence[Layer]) -> Wishes:
    """Of several patterns, the one that matches the fewest layers decides, so an exception beats its rule."""
    check_type(scheme, "scheme", str | Mapping, "the name of a scheme, or a dict from patterns of modules to those")
    rules = {"*": scheme} if isinstance(scheme, str) else dict(scheme)
    for pattern, value in rules.items():
        check_type(pattern, "each key of scheme", str, "a pattern of modules")
        if value is not None:
            check_scheme(value, "scheme" if isinstance(scheme, str) else f"scheme[{pattern!r}]")
    kept = as_names(sorted(keep) if isinstance(keep, set | frozenset) else keep, "keep")
    if not layers and isinstance(scheme, str) and not kept:
        return {}
    found = layers_matching([*rules, *kept], layers)
    wishes = {name: rules[each] for each in sorted(rules, key=lambda each: -len(found[each])) for name in found[each]}
    return wishes | {name: None for each in kept for name in found[each]}


def choose(layers: Sequence[Layer], wishes: Wishes) -> list[Choice]:
    """One for each layer that is asked to take a scheme."""
    choices, sharers = dict[Layer, Choice](), defaultdict[Weights | None, list[Layer]](list)
    for layer in layers:
        sharers[layer.weights].append(layer)
        if wanted := wishes.get(layer.name):
            choices[layer] = _nearest(layer, wanted)
    for tied in (each for weights, each in sharers.items() if weights):
        choices |= {each.layer: each for each in _stored_once(tied, choices)}
    return list(choices.values())


def _nearest(layer: Layer, wanted: str) -> Choice:
    scheme: str | None = wanted
    reasons: list[str] = []
    while scheme and (reason := refusal(layer, scheme)):
        scheme, reasons = _FALLBACKS[scheme], [*reasons, reason]
    return Choice(layer, wanted, scheme, listed(dict.fromkeys(reasons)) or None)


def _stored_once(tied: list[Layer], choices: Mapping[Layer, Choice]) -> list[Choice]:
    """A second, coarser copy of a table would make the file larger and the outputs worse."""
    tables = [choices[each] for each in tied if each.kind == EMBEDDING and each in choices and choices[each].scheme]
    products = [each for each in tied if each.kind != EMBEDDING]
    if not tables or not products:
        return []
    if all(each in choices and choices[each].scheme == "int4" for each in products):
        if any(each.scheme != "int4" for each in tables):
            return []
        # The two kernels order a byte's halves differently, and int4 twice with its scales is more than int8 once.
        reason = "a table that is tied to an output layer is smaller in int8, which is stored once"
        return [each._replace(scheme="int8", reason=reason) for each in (*tables, *(choices[at] for at in products))]
    finest = max((choices[each].scheme if each in choices else None for each in products), key=_BITS.__getitem__)
    reason = f"its table is tied to {products[0].name}, and is stored once"
    return [each._replace(scheme=finest, reason=reason) for each in tables if _BITS[each.scheme] < _BITS[finest]]


def why_none(choices: Sequence[Choice]) -> str:
    if not (refused := [each for each in choices if each.reason]):
        return "has no linear layer, convolution or embedding that may be quantized."
    largest = max(refused, key=lambda each: each.layer.size)
    return f"has no layer that can be quantized. The largest is {largest.layer.name}, and {largest.reason}."


def layer_groups(patterns: Any, layers: Sequence[Layer]) -> dict[str, list[str]]:
    """The layers that are tried together, by their pattern. One that no pattern matches goes alone, by its name."""
    found = layers_matching(as_names(patterns, "groups"), layers)
    labels = {name: each for each in sorted(found, key=lambda each: -len(found[each])) for name in found[each]}
    groups = defaultdict[str, list[str]](list)
    for name in dict.fromkeys(each.name for each in layers):
        groups[labels.get(name, name)].append(name)
    return dict(groups)


def with_ties(groups: Mapping[str, list[str]], layers: Sequence[Layer]) -> dict[str, list[str]]:
    """Groups that share a weight become one, since it is stored once only if they agree."""
    joined, owners = dict(groups), dict[Weights | None, str]()
    labels = {name: label for label, names in groups.items() for name in names}
    for layer in layers:
        first, own = labels[owners.setdefault(layer.weights, layer.name)], labels[layer.name]
        if first != own:
            labels |= dict.fromkeys(joined[own], first)
            joined[first] = joined[first] + joined.pop(own)
    return joined
