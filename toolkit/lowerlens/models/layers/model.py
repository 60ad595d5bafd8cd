"""Bytes, FLOPs and time in the modules of the user's own model."""

import math
from collections.abc import Callable, Collection, Iterable
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from lowerlens.base.arguments import check_positive
from lowerlens.base.arrays import objects
from lowerlens.base.artifact import findings_of
from lowerlens.base.bridge import make_figure
from lowerlens.base.cards import MOST_ROWS, Table
from lowerlens.base.columns import declared
from lowerlens.base.errors import UsageError
from lowerlens.base.findings import SEVERITIES, Finding, by_severity, findings_frame
from lowerlens.base.frames import Lazy, columns_of, frame, make_frame
from lowerlens.base.model import Model, with_artifact
from lowerlens.base.units import counted, format_bytes, format_flops, format_ns, format_share, listed
from lowerlens.models.layers.finding_rows import FindingRows, position_of, with_rows
from lowerlens.models.layers.focus import leading_path
from lowerlens.models.layers.folded_tree import FoldedTree, folded_tree
from lowerlens.models.layers.folding import Folding
from lowerlens.models.layers.stages import Stage, stages
from lowerlens.models.layers.tree import ModuleTree, totals
from lowerlens.models.layers.unknowns import PARTIAL, unknown_findings, unknown_operations
from lowerlens.models.memory.buffers import PEAK_BY_MODULE
from lowerlens.models.place import PLACE, own_places

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LayerOperation(NamedTuple):
    method: str | None
    instruction: int | None
    node: int | None
    backend: str | None
    op: str | None
    module: str | None = None
    # How the module was found, in one word. The manual lists them.
    module_from: str | None = None
    source: str | None = None
    # For these two, 0 is known to be none, and None is unknown.
    weight_bytes: int | None = None
    # Of matrix products, convolutions and attention, at two for each multiply-add.
    flops: int | None = None
    # What it reads and writes, its weights included, counting each byte once.
    moved_bytes: int | None = None
    is_bound: bool = False
    time_ns: float | None = None
    # The op of the user's own code that it was made from.
    origin: str | None = None
    # Its shapes, for people to read.
    detail: str | None = None
    # In a training step: forward, backward or recompute.
    stage: str | None = None
    # Its share of the RAM that its method holds.
    ram_bytes: int | None = None
    is_ram_partial: bool = False


class WeightUse(NamedTuple):
    # Equal for the same stored bytes.
    weight: int
    name: str | None
    size_bytes: int | None
    dtype: str | None
    dims: tuple[int, ...] | None
    module: str | None
    module_from: str | None
    method: str | None
    instruction: int | None
    node: int | None
    # Where its dims do not give that: for packed elements, and 0 for scales and zero points.
    parameter_count: int | None = None


_RATES = declared("gflop_per_s gb_per_s")
OPERATIONS = columns_of(LayerOperation) | _RATES
WEIGHTS = columns_of(WeightUse)
MODULES = declared(
    "module parent_module weight_bytes parameter_count flops time_ns moved_bytes is_bound is_flops_partial "
    "is_weights_partial operations gflop_per_s gb_per_s ram_bytes is_ram_partial"
)
# What a module can be measured by, in the order in which a view prefers them.
MEASURES: dict[str, Callable[[float], str]] = {
    "time_ns": format_ns,
    "weight_bytes": format_bytes,
    "flops": format_flops,
    "ram_bytes": format_bytes,
}


class Ceiling(NamedTuple):
    """What the user says that a device can do."""

    gflop_per_s: float | None = None
    gb_per_s: float | None = None


class Layers(Model):
    """Operations and weights, each in its module. An artifact's `layers()` makes it."""

    _ceiling = Ceiling()

    def __init__(
        self,
        name: str,
        operations: pd.DataFrame,
        weights: pd.DataFrame | None = None,
        *,
        separator: str = ".",
        pooled: Collection[int] = (),
        run_ns: float | None = None,
        findings: Callable[[], Iterable[Finding]] = tuple,
        peak: Callable[[], pd.DataFrame] = pd.DataFrame,
    ) -> None:
        """`weights` is None where the file does not tell them. `run_ns` is a typical run, with the time between ops.
        `pooled` has the instructions whose weights are known as a whole, and not for each of their nodes."""
        self.name, self._operations, self._weights = name, operations, weights
        self._separator, self._run_ns, self._findings = separator, run_ns, Lazy(lambda: list(findings()))
        self._peak, self._pooled = Lazy(peak), pooled

    @frame
    def operations(self) -> pd.DataFrame:
        """One row per operator, with a delegate's nodes in place of its call. Times are those of a typical run. `flops`
        and `weight_bytes` are 0 where it is known to have none, and missing where that is not known."""
        table = make_frame(OPERATIONS, self._operations)
        if self._weights is None:
            table = table.assign(weight_bytes=pd.Series(pd.NA, table.index, "Int64"))
        # FLOPs or bytes for each nanosecond are billions for each second.
        time = table["time_ns"].where((table["time_ns"] > 0).fillna(False) & ~table["is_bound"])
        flops = table["flops"].where((table["flops"] > 0).fillna(False))
        return table.assign(gflop_per_s=flops / time, gb_per_s=table["moved_bytes"] / time)

    @frame
    def weights(self) -> pd.DataFrame:
        """One row per use of a weight. Rows with one `weight` are the same stored bytes."""
        table = make_frame(WEIGHTS, {} if self._weights is None else self._weights)
        elements = [
            None if dims is None or math.prod(dims) >= 2**62 else math.prod(dims) for dims in objects(table["dims"])
        ]
        return table.assign(parameter_count=table["parameter_count"].fillna(pd.Series(elements, dtype="Int64")))

    @frame
    def modules(self) -> pd.DataFrame:
        """One row per module, before its descendants, whose totals it includes. The root, `""`, holds everything.
        A total that leaves out something unknown is marked as partial."""
        tree, operations, weights = self._folding.tree, _summed(self), self.weights
        table = totals(operations, tree.rollup(operations["module"]), weights, tree.rollup(weights["module"]))
        table = table.assign(
            module=tree.names,
            parent_module=pd.array([None if row is None else tree.names[row] for row in tree.parents], "str"),
        )
        return make_frame(MODULES, table)

    @frame
    def peak(self) -> pd.DataFrame:
        """The peak of memory by module, role and stage. It is empty except for JAX, whose buffers have modules."""
        return make_frame(PEAK_BY_MODULE, self._peak())

    @frame
    def findings(self) -> pd.DataFrame:
        """What to change, with the module and its share, and what could not be told."""
        return findings_frame(each.finding for each in self._finding_rows)

    def operations_of(self, finding: Any) -> pd.DataFrame:
        """Give the operations that a finding is about.

        Args:
            finding: A row of `findings`, as `iloc` or `itertuples` gives it, or its position. A row of the artifact's
                `findings` works too.

        Returns:
            Those rows of `operations`. There are none for a finding that is about no operation.

        Raises:
            UsageError: There is no such finding, or it is about the operations of another part.
            ArgumentTypeError: `finding` is neither a row nor a position.
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        own = finding_rows(self)
        if (position := position_of(finding, [each.finding for each in own])) is not None:
            return self.operations.take(own[position].rows)
        others = [] if self._artifact is None else findings_of(self._artifact)
        if (position := position_of(finding, others)) is None:
            raise UsageError(f"{self.name} has no such finding. Give a row of its `findings`.")
        [(found, rows)] = with_rows([others[position]], self.operations)
        if found.about and (method := found.about[0][0]) and not rows and method not in set(self.operations["method"]):
            raise UsageError(
                f"{self.name}: this finding belongs to another part. Use layers({found.part or method!r})."
            )
        return self.operations.take(rows)

    @property
    def headline(self) -> str:
        if measures := measures_of(self):
            return headline_of(self, measures[0])
        return f"{counted(len(self.operations), 'operation')} in {counted(len(self.modules) - 1, 'module')}"

    def with_ceiling(self, *, gflop_per_s: float | None = None, gb_per_s: float | None = None) -> "Layers":
        """Give the roofline the device's limits, which no file records.

        Args:
            gflop_per_s: The most that the device computes, in billions of FLOPs a second.
            gb_per_s: The most that its memory moves, in billions of bytes a second.

        Returns:
            The same layers, whose view, figure and page draw that ceiling.

        Raises:
            UsageError: A limit is not a positive number.
        """
        limits = {"gflop_per_s": gflop_per_s, "gb_per_s": gb_per_s}
        for name, limit in limits.items():
            if limit is not None:
                check_positive(limit, name)
        limited = copy(self)
        limited._ceiling = Ceiling(*(limit and float(limit) for limit in limits.values()))  # noqa: SLF001
        return with_artifact(limited, self._artifact)

    def plot(self, measure: str | None = None) -> "Figure":
        """Draw the view as a static picture.

        Args:
            measure: `time_ns`, `weight_bytes`, `flops` or `ram_bytes`. By default the first that the files give.

        Returns:
            A matplotlib figure.

        Raises:
            UsageError: The files do not give that measure.
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        if measure is not None and measure not in (known := measures_of(self)):
            raise UsageError(f"{self.name} has no measure {measure!r}. It has {listed(map(repr, known)) or 'none'}.")
        return make_figure(self, measure)

    def _main_figures(self) -> Table | None:
        """The whole, and the largest parts that hold no other. Equal layers count together."""
        if not (measures := measures_of(self)):
            return None
        nodes = self._folded_tree.nodes
        is_merged = ~nodes["is_layer"]
        for at, parent in enumerate(nodes["parent"]):
            is_merged.iat[at] &= parent < 0 or is_merged.iat[parent]
        leaves = nodes[is_merged & ~nodes.index.isin(nodes["parent"][is_merged])].drop(index=0, errors="ignore")
        ranked = pd.concat([nodes.head(1), leaves.sort_values(measures[0], ascending=False, kind="stable")])
        rows = [
            [str(node["title"]) + _over_layers(node), *(_amount(node, measure) for measure in measures)]
            for _, node in ranked.head(MOST_ROWS + 1).iterrows()
        ]
        caption = f"The largest {MOST_ROWS} of {len(leaves):,} parts" if len(leaves) > MOST_ROWS else ""
        return Table(["module", *measures], rows, range(1, len(measures) + 1), caption)

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds the layers, and not their whole file."""
        return vars(self) | {"_artifact": None}

    @cached_property
    def _finding_rows(self) -> list[FindingRows]:
        found = with_rows(by_severity(self._findings()), self.operations)
        # A file of times alone has no totals to leave anything out of.
        if self._weights is not None or self.operations["flops"].notna().any():
            found += unknown_findings(_summed(self), self.weights, {each.finding.code for each in found})
        return sorted(found, key=lambda each: SEVERITIES.index(each.finding.severity))

    @cached_property
    def _folding(self) -> Folding:
        operations, weights = _summed(self), self.weights
        tree = ModuleTree(pd.concat([operations["module"], weights["module"]]).dropna().unique(), self._separator)
        return Folding(tree, operations, weights)

    @cached_property
    def _folded_tree(self) -> FoldedTree:
        return folded_tree(self._folding, _summed(self), self.weights)


def _summed(layers: Layers) -> pd.DataFrame:
    """The operations as totals see them. A node whose weights are in its call's pool leaves nothing out."""
    operations = layers.operations
    is_pooled = operations["instruction"].isin(layers._pooled)  # noqa: SLF001
    return operations.assign(weight_bytes=operations["weight_bytes"].mask(is_pooled, 0))


def stages_of(layers: Layers) -> list[Stage]:
    return stages(folding_of(layers).tree, folded_tree_of(layers).nodes, _summed(layers), layers.weights)


def headline_of(layers: Layers, measure: str, stage: Stage | None = None) -> str:
    """It names a row of the view, so equal layers count together."""
    nodes = stage.nodes if stage else folded_tree_of(layers).nodes
    root, leader = nodes.iloc[0], nodes.iloc[leading_path(nodes, measure)[-1]]
    amount = MEASURES[measure](root[measure])
    if measure in PARTIAL and root[PARTIAL[measure]]:
        return _partial_headline(stage.operations if stage else _summed(layers), measure, root, leader)
    whole = {
        "time_ns": f"the {amount} that its ops take",
        "weight_bytes": f"its {amount} of weights{_parameters(root)}",
        "flops": f"its {'up to ' if root['is_bound'] else ''}{amount}",
        "ram_bytes": f"the {amount} of RAM that it holds",
    }[measure]
    share = f"{format_share(leader[measure], root[measure])} of "
    if leader["kind"] == "unowned":
        return f"No module is known for {share if leader[measure] < root[measure] else ''}{whole}"
    return f"{share}{whole} is in {_where(leader)}"


def _where(node: "pd.Series[Any]") -> str:
    return str(node["title"]) + (", outside its children" if node["kind"] == "own" else "") + _over_layers(node)


def _over_layers(node: "pd.Series[Any]") -> str:
    return f", over {len(node['members']):,} layers" if len(node["members"]) > 1 else ""


def _amount(node: "pd.Series[Any]", measure: str) -> str:
    if pd.isna(node[measure]):
        return ""
    is_part = measure in PARTIAL and node[PARTIAL[measure]]
    lead = "at least " if is_part else "up to " if measure == "flops" and node["is_bound"] else ""
    return lead + MEASURES[measure](node[measure])


def _parameters(root: "pd.Series[Any]") -> str:
    count = root["parameter_count"]
    return "" if pd.isna(count) or not count else f" ({counted(int(count), 'parameter')})"


def _partial_headline(operations: pd.DataFrame, measure: str, root: "pd.Series[Any]", leader: "pd.Series[Any]") -> str:
    """A share of a part would read as one of the whole, so there is none."""
    text, unknown = MEASURES[measure], len(unknown_operations(operations, measure))
    if measure == "ram_bytes":
        lead = f"At least {text(root[measure])} of RAM, not counting parts whose size is unknown"
        return (
            lead if leader["kind"] == "unowned" else f"{lead}; {text(leader[measure])} of that is in {_where(leader)}"
        )
    lead = f"At least {text(root[measure])}"
    lead += " of weights" if measure == "weight_bytes" else " at its largest shapes" if root["is_bound"] else ""
    lead += f", without {counted(unknown, 'operation')}" if unknown else ", without some weights"
    lead += " that could not be counted"
    return lead if leader["kind"] == "unowned" else f"{lead}; {text(leader[measure])} of that is in {_where(leader)}"


def is_partial(layers: Layers, measure: str) -> bool:
    return measure in PARTIAL and bool(layers.modules[PARTIAL[measure]].iloc[0])


def folded_tree_of(layers: Layers) -> FoldedTree:
    return layers._folded_tree  # noqa: SLF001


def finding_rows(layers: Layers) -> list[FindingRows]:
    """For each row of `findings`, all of the finding, and the rows of `operations` that it is about."""
    return layers._finding_rows if len(layers.findings) else []  # noqa: SLF001


def folding_of(layers: Layers) -> Folding:
    """Its `tree` has the rows of `modules`."""
    return layers._folding  # noqa: SLF001


def ceiling_of(layers: Layers) -> Ceiling:
    return layers._ceiling  # noqa: SLF001


def measures_of(layers: Layers) -> list[str]:
    """Those of `MEASURES` that it has any of."""
    root = layers.modules[list(MEASURES)].iloc[0].fillna(0)
    return [measure for measure in MEASURES if root[measure] > 0]


def separator_of(layers: Layers) -> str:
    return folding_of(layers).tree.separator


def run_ns_of(layers: Layers) -> float | None:
    return layers._run_ns  # noqa: SLF001


def operation_uses(layers: Layers, part: str | None) -> pd.DataFrame:
    """Each row of `operations` with its place, the row of `modules` that is its `holder`, and the layers' `part`."""
    operations = layers.operations
    holders = pd.Series(folding_of(layers).tree.rows(operations["module"]), operations.index)
    uses = own_places(operations)
    return uses.assign(holder=holders[uses.index], part=pd.Series(part, uses.index, "str"))


def module_uses(layers: Layers) -> pd.DataFrame:
    """Each row of `modules` with the places of all that it holds. `is_own` is false for its descendants'."""
    own = pd.concat([table[["module", *PLACE]] for table in (layers.operations, layers.weights)]).drop_duplicates()
    own = own.dropna(subset="instruction")
    tree = folding_of(layers).tree
    rollup = tree.rollup(own["module"])
    held = own.take(rollup.rows).reset_index(drop=True)
    # A whole call would answer for each of its nodes, which have modules of their own.
    has_nodes = held.groupby(["method", "instruction"], dropna=False)["node"].transform("count") > 0
    is_own = (tree.rows(held["module"]) == rollup.groups) & (held["node"].notna() | ~has_nodes)
    return held[list(PLACE)].assign(row=rollup.groups, is_own=is_own).drop_duplicates(ignore_index=True)
