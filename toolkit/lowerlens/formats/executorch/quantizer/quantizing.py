"""`quantize`: a program's layers, each with the scheme that it can take."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from lowerlens.base.arguments import check_type
from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import about_file
from lowerlens.base.findings import Finding, finding
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.progress import counting, working
from lowerlens.base.recipe import Control, Recipe, call_text
from lowerlens.base.units import counted, format_bytes, in_words, listed
from lowerlens.formats.executorch.delegates.table import backend_of
from lowerlens.formats.executorch.layers.context import Context
from lowerlens.formats.executorch.optimizer.editing import Editor, file_size
from lowerlens.formats.executorch.optimizer.report import listing_of_edits, new_needs
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.program import Program, contents_of, model_map_of
from lowerlens.formats.executorch.quantizer.layers import find_layers, nodes_by_place
from lowerlens.formats.executorch.quantizer.nodes import NodeQuantizer, Rounder
from lowerlens.formats.executorch.quantizer.schemes import Choice, Wishes, choose, wishes_of
from lowerlens.formats.executorch.rewrites.weight_files import join_weights, split_weights
from lowerlens.formats.executorch.runtime.builds import open_program
from lowerlens.models.precision import SCHEMES, LayerChange, Quantization

Q = TypeVar("Q", bound=Quantization[Program])


def quantize(
    program: Any,
    scheme: str | Mapping[str, str | None] = "int8",
    keep: str | Sequence[str] = (),
    *,
    search: bool = True,
) -> Quantization[Program]:
    """Store the weights of a program's linear layers, convolutions and embeddings in fewer bits, from the file alone.

    Args:
        program: A .pte, in any form that `load` takes. Its record gives the names of its modules.
        scheme: `int8`, `int8_weights`, `int4` or `float16`, or a dict from patterns of modules to one of those or None.
            Where several patterns match a layer, the one that matches the fewest layers decides.
        keep: Patterns of modules that stay in float32, such as `"*.output.dense"`.
        search: Try five scales for each group of int4, and keep the best. With False, the scales are torchao's.

    Returns:
        The rewrite. `changes` has each layer with the scheme that it got, and the reason if that is not the requested
        one. `verify()` measures the error in the outputs.

    Raises:
        LowerlensError: The file is damaged or newer than the schema.
        ArgumentTypeError: `program` is not a program.
        UsageError: There is no such scheme, a pattern matches no layer, or the program's .ptd was not given.
    """
    check_type(search, "search", bool, "True or False")
    before = open_program(program)
    with about_file(before.name), working("Quantizing", before.name):
        quantizer = Quantizer(before, search)
        wishes = wishes_of(scheme, keep, quantizer.layers)
        recipe = Recipe(
            call_text("ll.pte", quantize, "program", {"scheme": scheme, "keep": keep, "search": search}),
            {"scheme": Control("Scheme", {each: each for each in SCHEMES}, scheme)} if isinstance(scheme, str) else {},
            partial(quantize, before, keep=keep, search=search),
            origin_of(before),
        )
        return quantizer.result(Quantization, wishes, recipe)


class Quantizer:
    """Makes any number of quantized programs of one."""

    def __init__(self, program: Program, search: bool = True) -> None:
        # Float weights that stayed behind in the .ptd would undo the saving, so all come in, and go out again.
        self.before, self.joined = program, join_weights(program).after
        self._unused: Editor | None = Editor(self.joined)
        self.layers, self._rounder = find_layers(self._unused), Rounder(search)
        self._named = {entry.key: entry.extent for entry in contents_of(self.joined).entries}
        # A trial needs no record, and renumbering one takes time.
        self.bare = Program(PteContents(contents_of(self.joined).source, context=Context()))

    def trial(self, wishes: Wishes) -> Program:
        """Writing a method again changes its size a little, so all are written, and the sizes of trials compare."""
        weights = [each.weights for each in self.layers if each.weights]
        with collector_paused():
            editor = self._edited(Editor(self.bare), choose(self.layers, wishes))
            editor.finish(replans=False, deduplicates=len(set(weights)) < len(weights), writes_all=True)
        return editor.after

    def _edited(self, editor: Editor, choices: Sequence[Choice]) -> Editor:
        nodes = nodes_by_place(editor)
        methods = {name: NodeQuantizer(graph, self._named) for name, graph in editor.graphs.items()}
        with counting(len(choices), "layers") as count:
            for layer, _, scheme, _ in choices:
                if scheme:
                    stored = self._rounder.stored(layer, scheme)
                    methods[layer.place.method or ""].quantize(nodes[layer.place], layer, scheme, stored)
                count.done += 1
        for name in methods:
            editor.take_edits(name, "quantize")
        return editor

    def result(
        self,
        make: Callable[..., Q],
        wishes: Wishes,
        recipe: Recipe,
        verdict: str | None = None,
        findings: Sequence[Finding] = (),
    ) -> Q:
        choices = choose(self.layers, wishes)
        editor, self._unused = self._edited(self._unused or Editor(self.joined), choices), None
        after = self.before
        if editor.edits:
            editor.finish()
            after = editor.after if self.joined is self.before else split_weights(editor.after).after
        by_layer = {each.layer: each for each in choices}
        rows, got = list[LayerChange](), defaultdict[str, set[str | None]](set)
        for layer in self.layers:
            _, wanted, scheme, reason = by_layer.get(layer, (layer, None, None, None))
            size = self._rounder.stored(layer, scheme).size if scheme else layer.size
            change = "quantized" if scheme else "kept"
            rows.append(
                LayerChange(*layer.place, layer.name, layer.kind, change, wanted, scheme, reason, layer.size, size)
            )
            got[layer.name].add(scheme)
        # Layers of one module can get different schemes, and then only what was asked gives them again.
        plain = {name: next(iter(own)) if len(own) == 1 else wishes.get(name) for name, own in got.items()}
        return make(
            self.before,
            after,
            rows,
            plain,
            headline=partial(_headline, self.before, after, rows, verdict, self._unread()),
            recipe=recipe,
            listing=listing_of_edits(editor),
            findings=[*findings, *self.findings(choices)],
            changes_graph=bool(editor.edits),
        )

    def findings(self, choices: Sequence[Choice]) -> list[Finding]:
        groups = defaultdict[tuple[str, str | None, str], list[str]](list)
        for layer, wanted, scheme, reason in choices:
            if reason:
                groups[wanted, scheme, reason].append(layer.name)
        found = []
        for (wanted, scheme, reason), names in groups.items():
            who, is_one = listed(dict.fromkeys(names), 3), len(set(names)) == 1
            outcome = f"got {scheme}" if scheme else "stays as it is" if is_one else "stay as they are"
            message = f"{who} could not take {wanted}, and {outcome}{':' if is_one else '. For each,'} {reason}."
            found.append(finding("scheme_refused", message, names[0]))
        return found + [finding("layers_unread", f"{each}.") for each in filter(None, [self._unread()])]

    def _unread(self) -> str | None:
        mapped, methods = model_map_of(self.joined), contents_of(self.joined).running_methods
        tasks = (task for method in methods for task in mapped.tasks(method.name).tasks)
        titles = dict.fromkeys(backend_of(each.backend).title for each in tasks if each.backend and each.work is None)
        return f"Some of what {listed(titles)} runs cannot be read, so it may hold more layers" if titles else None


def _stored_size(program: Program) -> int:
    return file_size(program) + sum(each.source.size for each in contents_of(program).data)


def _headline(
    before: Program, after: Program, rows: Sequence[LayerChange], verdict: str | None, unread: str | None
) -> str:
    return ". ".join(filter(None, [*_sentences(before, after, rows, verdict), unread]))


def _sentences(
    before: Program, after: Program, rows: Sequence[LayerChange], verdict: str | None
) -> Iterator[str | None]:
    counts, refused = Counter(each.scheme for each in rows), [each for each in rows if each.reason]
    if not rows:
        yield "There is nothing to quantize: no linear layer, convolution or embedding was found"
    elif after is before:
        largest = max(refused, key=lambda each: each.before_bytes, default=None)
        yield "No layer was quantized" + (f". The largest is {largest.module}, and {largest.reason}" if largest else "")
        yield verdict
    else:
        files = "The program and its .ptd go" if contents_of(after).data else "The file goes"
        parts = [f"{_are(counts[scheme])} in {scheme}" for scheme in SCHEMES if counts[scheme]]
        parts += [f"{_are(counts[None])} unchanged"] * bool(counts[None])
        layers = counted(len(rows), "layer")
        split = f", with {layers} in {rows[0].scheme}" if len(parts) == 1 else f". Of {layers}, {in_words(parts)}"
        old, new = (format_bytes(_stored_size(each)) for each in (before, after))
        yield f"{files} from {old} to {new}{split}"
        yield verdict
        if refused:
            yield f"{counted(len(refused), 'layer')} could not take the requested scheme; the findings say why"
        yield new_needs(before, after)


def _are(count: int) -> str:
    return f"{count:,} {'is' if count == 1 else 'are'}"
