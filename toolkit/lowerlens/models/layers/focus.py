"""Where in a module tree the cost is: what a headline names, which nodes start open, and which get a colour."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

# A headline descends to a child that has `_LEADING_SHARE` of the whole. From a module that has `_NEARLY_ALL`, it
# descends to a child of any size.
_LEADING_SHARE, _NEARLY_ALL = 0.3, 0.75
# A module with this much only wraps the model, so a headline would rather name what it does itself.
_ALL = 0.97
_LEAST_OPENED_SHARE = 0.1
# The children of the leading module may exceed the usual number of rows by this factor.
_LEADER_LEEWAY = 1.25
_LEAST_COLOURED_SHARE, _ENOUGH_PARTS = 0.02, 3


def amounts_of(nodes: pd.DataFrame, measure: str) -> Any:
    return nodes[measure].to_numpy(float, na_value=0)


def children_of(nodes: pd.DataFrame, amounts: Any) -> list[list[int]]:
    """Of each node with every fold shut, the largest first. A module's own part is there only if it has an amount."""
    children: list[list[int]] = [[] for _ in range(len(nodes))]
    parents, is_hidden = (
        nodes["parent"].tolist(),
        (nodes["is_layer"] | ((nodes["kind"] == "own") & (amounts <= 0))).tolist(),
    )
    for node in np.argsort(-amounts, kind="stable").tolist():
        if node and not is_hidden[node]:
            children[parents[node]].append(node)
    return children


def leading_path(nodes: pd.DataFrame, measure: str) -> list[int]:
    """From the root down to the innermost node that holds much of the whole."""
    amounts, kinds = amounts_of(nodes, measure), nodes["kind"].tolist()
    children, path = children_of(nodes, amounts), [0]
    while below := children[path[-1]]:
        share, next_share = amounts[[path[-1], below[0]]] / amounts[0]
        if (share < _NEARLY_ALL and next_share < _LEADING_SHARE) or (share < _ALL and kinds[below[0]] == "own"):
            break
        path.append(below[0])
    return path


def opened_nodes(nodes: pd.DataFrame, measure: str, most_rows: int) -> list[int]:
    """Those on the way to the leader, and then the leader and the largest others whose children still fit."""
    amounts = amounts_of(nodes, measure)
    children = children_of(nodes, amounts)
    opened = leading_path(nodes, measure) if amounts[0] else [0]
    if len(opened) > 1 and sum(len(children[node]) for node in opened) >= _LEADER_LEEWAY * most_rows:
        opened.pop()
    while True:
        shown = [child for node in opened for child in children[node]]
        fitting = [
            node
            for node in shown
            if node not in opened
            and 0 < len(children[node]) < most_rows - len(shown)
            and amounts[node] >= _LEAST_OPENED_SHARE * amounts[0]
        ]
        if not fitting:
            return opened
        opened.append(max(fitting, key=amounts.__getitem__))


def outline(children: Sequence[Sequence[int]], opened: Collection[int], node: int = 0, depth: int = 0) -> Iterator[Any]:
    """Each node in sight, with its depth."""
    yield node, depth
    for child in children[node] if node in opened else ():
        yield from outline(children, opened, child, depth + 1)


def main_parts(nodes: pd.DataFrame, measures: Sequence[str], most: int) -> list[int]:
    """Nodes of which none holds another. They are the same for every measure."""
    shares = np.zeros(len(nodes))
    for amounts in (amounts_of(nodes, measure) for measure in measures):
        shares = np.maximum(shares, amounts / amounts[0])
    children, kinds = children_of(nodes, shares), nodes["kind"].tolist()

    def notable(among: Sequence[int]) -> list[int]:
        return [node for node in among if shares[node] >= _LEAST_COLOURED_SHARE and kinds[node] != "unowned"]

    def is_too_large(node: int) -> bool:
        # A stack of layers says less by its own colour than by those of its attention and its MLP.
        if kinds[node] == "fold":
            return bool(shares[node] >= _LEADING_SHARE)
        return shares[node] >= _NEARLY_ALL and (len(parts) < _ENOUGH_PARTS or len(nodes["members"][node]) == 1)

    parts = notable(children[0])
    for _ in nodes.index:
        large = filter(is_too_large, parts)
        if (split := next((node for node in large if notable(children[node])), None)) is None:
            break
        parts = [*(node for node in parts if node != split), *notable(children[split])]
    # Bytes give an order, and so colours, that hold from one phase to the next.
    stored = amounts_of(nodes, "weight_bytes")
    return sorted(sorted(parts, key=lambda node: -shares[node])[:most], key=lambda node: -stored[node])
