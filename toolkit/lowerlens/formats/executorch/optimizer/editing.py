"""A program opened as graphs, and put together again with its record renumbered."""

from collections.abc import Callable, Collection, Sequence

from lowerlens.formats.executorch.etrecord.record import instructions_of
from lowerlens.formats.executorch.etrecord.renumbering import renumbered
from lowerlens.formats.executorch.layers.context import Context
from lowerlens.formats.executorch.optimizer.graph import Edit, MethodGraph, Node, Value
from lowerlens.formats.executorch.optimizer.reading import obstacle, read_graph
from lowerlens.formats.executorch.optimizer.writing import Instruction, part_of, write_method
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.executorch.rewrites.deduplicate import written_constants
from lowerlens.formats.executorch.rewrites.draft import PteDraft, assemble, backend_of_table
from lowerlens.formats.executorch.rewrites.rearrange import deduplicate
from lowerlens.formats.executorch.rewrites.replan_memory import replan_memory
from lowerlens.formats.executorch.rewrites.stored_data import StoredData
from lowerlens.wire.flattree import Tree


class Editor:
    """`graphs` has each method that can be edited, and `obstacles` says of each other why it cannot."""

    def __init__(self, program: Program, methods: Collection[str] | None = None) -> None:
        self.before = self.after = program
        self.draft = draft = PteDraft(program)
        self.stored, contents = StoredData(draft), draft.contents
        self.trees: dict[str, Tree] = dict(zip(contents.container.methods, draft.tree.get("methods", ()), strict=True))
        self.graphs: dict[str, MethodGraph] = {}
        self.obstacles: dict[str, str] = {}
        # The pass, the method and the edit.
        self.edits: list[tuple[str, str | None, Edit]] = []
        self.written: dict[str, list[Instruction]] = {}
        changed = written_constants(draft)
        constants = {
            index: extent for index, extent in self.stored.constants.items() if extent and index not in changed
        }
        recorded = instructions_of(record) if (record := contents.context.record) else {}
        for method in contents.running_methods:
            if methods is not None and method.name not in methods:
                continue
            if reason := obstacle(contents, method, self.trees[method.name]):
                self.obstacles[method.name] = reason
                continue
            known = recorded.get(method.name, {}).items()
            handles = {
                number: handle for number, each in known for handle in each.debug_handles[:1] if handle is not None
            }
            self.graphs[method.name] = read_graph(contents, method, self.trees[method.name], constants, handles)

    def take_edits(self, method: str, pass_name: str) -> None:
        graph = self.graphs[method]
        self.edits += [(pass_name, method, edit) for edit in graph.edits]
        graph.edits = []

    def finish(self, replans: bool = True, deduplicates: bool = True, writes_all: bool = False) -> None:
        """Make `after`. A method with no edit keeps its tables, unless it `writes_all`."""
        changed = set(self.graphs) if writes_all else {method for _, method, _ in self.edits}
        for method, graph in self.graphs.items():
            if method in changed:
                graph.settle()
                tree = self.trees[method]
                self.written[method] = write_method(tree, graph.steps, graph.inputs, graph.outputs, self.stored)
        if changed:
            self.stored.finish()
        self.after = assemble(self.draft, self._context())
        if replans:
            edit = Edit(None, "resized", "arenas", "arenas", "their tensors were packed by their lifetimes", None)
            self._keep_if_smaller("memory", replan_memory(self.after).after, planned_size, edit)
        if deduplicates:
            edit = Edit(None, "shared", "stored data", "stored data", "the same bytes were stored twice", None)
            self._keep_if_smaller("deduplicate", deduplicate(self.after).after, file_size, edit)

    def _keep_if_smaller(self, pass_name: str, program: Program, size: Callable[[Program], int], edit: Edit) -> None:
        if (saved := size(self.after) - size(program)) > 0:
            self.edits.append((pass_name, None, edit._replace(size_bytes=saved)))
            self.after = program

    def _context(self) -> Context:
        context = self.draft.contents.context
        if self.written and context.record:
            origins = {method: list(map(_made_of, instructions)) for method, instructions in self.written.items()}
            context = context._replace(record=renumbered(context.record, origins))
        return context._replace(is_renumbered=context.is_renumbered or bool(self.written))

    def program_of(self, nodes: Sequence[Node], outputs: Sequence[Value]) -> Program:
        """A program whose one method takes nothing, runs some nodes and gives some of their results."""
        tree: Tree = {"name": b"forward", "chains": [{}]}
        write_method(tree, part_of(nodes), [], list(outputs), self.stored)
        self.draft.tree["methods"] = [tree]
        self.stored.finish()
        return assemble(self.draft, Context())


def _made_of(instruction: Instruction) -> tuple[list[int], str | None]:
    backend = backend_of_table(instruction.delegate).id if instruction.delegate else None
    return list(dict.fromkeys(origin.instruction for origin in instruction.origins)), backend


def file_size(program: Program) -> int:
    return contents_of(program).source.size


def planned_size(program: Program) -> int:
    return int(program.arenas["size_bytes"].sum())
