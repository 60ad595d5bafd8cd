"""The size, RAM and FLOPs that a build's files give without a run, in total and by module."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from lowerlens.base.artifact import Artifact, capabilities_of, load_findings
from lowerlens.base.finding_codes import Gate
from lowerlens.base.findings import Finding, blocks, finding
from lowerlens.base.frames import rows_of
from lowerlens.base.units import listed
from lowerlens.comparisons.budgets import holds_weights, plan_sizes, shipped_bytes
from lowerlens.models.layers.model import Layers


class Amounts(NamedTuple):
    file_bytes: int | None
    weight_bytes: int | None
    ram_bytes: int | None
    flops: int | None
    is_weights_partial: bool
    is_ram_partial: bool
    is_flops_partial: bool
    is_bound: bool


class _Root(NamedTuple):
    weight_bytes: int | None
    flops: int | None
    is_weights_partial: bool
    is_flops_partial: bool
    is_bound: bool


def layers_by_part(artifact: Artifact, methods: Sequence[str] | None) -> dict[str | None, Layers]:
    """Every method of a program that has several. Elsewhere parts are other programs, or lie inside the usual one."""
    capabilities = capabilities_of(artifact)
    if "layers" not in capabilities.models:
        return {}
    usual: list[str | None] = [*capabilities.parts_of("layers")] or [None]
    parts = methods or (usual if capabilities.ram else usual[:1])
    return {part: artifact.layers(part) for part in parts}


def amounts_of(
    artifact: Artifact, layers: Mapping[str | None, Layers], setup: Mapping[str, Any]
) -> tuple[Amounts, list[Finding]]:
    """FLOPs are of one run of each part. Parts can share weights, so of several only the most is sure."""
    roots = [rows_of(each.modules.head(1), _Root)[0] for each in layers.values()]
    weights = max((each.weight_bytes for each in roots if each.weight_bytes is not None), default=None)
    flops = [each.flops for each in roots if each.flops is not None]
    is_weights_partial = len(roots) > 1 or any(each.is_weights_partial for each in roots)
    findings = [each for each in load_findings(artifact) if blocks(each, Gate.SIZES)]
    capabilities, ram_bytes, is_ram_partial = capabilities_of(artifact), None, False
    if capabilities.ram:
        ram = capabilities.ram(**setup)
        ram_bytes, is_ram_partial = ram.peak_bytes, not ram.is_whole
        if is_ram_partial:
            findings.append(finding("measure_partial", f"Its RAM leaves out {listed(ram.left_out)}."))
    elif "memory" in capabilities.models:
        part = next(iter(layers), None)
        plan = artifact.memory(part if part in capabilities.parts else None)
        has_weights = holds_weights(plan)
        ram_bytes = plan_sizes(plan).size_bytes + (0 if has_weights else weights or 0)
        is_ram_partial = bool(findings) or len(layers) > 1 or (not has_weights and is_weights_partial)
        message = "RAM is what the compiler planned, with the weights. The runtime's own needs come on top."
        findings.append(finding("ram_from_plan", message))
    findings += _other_parts(artifact, layers)
    amounts = Amounts(
        shipped_bytes(artifact),
        weights,
        ram_bytes,
        sum(flops) if flops else None,
        is_weights_partial,
        is_ram_partial,
        len(flops) < len(roots) or any(each.is_flops_partial for each in roots),
        any(each.is_bound for each in roots),
    )
    return amounts, findings


def largest_input(artifact: Artifact) -> tuple[int, ...] | None:
    """The dims of a JAX program's largest input, which grow with its batch and its sequence."""
    table = artifact.frames.get("parameters")
    if table is None or "global_dims" not in table:
        return None
    return max(table["global_dims"][table["role"] == "inputs"].dropna().map(tuple), key=prod, default=None)


def _other_parts(artifact: Artifact, layers: Mapping[str | None, Layers]) -> Iterator[Finding]:
    ran = {name for each in layers.values() for name in each.operations["method"].dropna()}
    if others := [name for name in capabilities_of(artifact).parts_of("layers") if name not in {*layers, *ran}]:
        message = f"Its FLOPs and weights are those of {listed(layers)}, and not of {listed(others)}."
        yield finding("parts_left_out", f"{message} Choose with method= (--method).")
