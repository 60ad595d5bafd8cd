"""Every finding, declared once: how severe it can be, what it means, and which verdicts it blocks.

An error blocks every verdict. For anything less, `blocks` decides, and it has no default: whoever adds a code must say
whether times, values or sizes can still be judged from a file that has it.
"""

from enum import Flag, auto
from typing import Literal, NamedTuple, TypeAlias

Severity: TypeAlias = Literal["error", "warning", "note"]


class Gate(Flag):
    """What a verdict is about."""

    NONE = 0
    # A review, and what goes into a history.
    TIMES = auto()
    # An accuracy.
    VALUES = auto()
    # A budget of size, planned memory or RAM.
    SIZES = auto()
    ALL = TIMES | VALUES | SIZES


class Code(NamedTuple):
    # The usual one first. The others are for cases that cost more, or are more or less sure.
    severities: tuple[Severity, ...]
    blocks: Gate
    meaning: str
    # The rewrite that acts on it.
    rewrite: str | None = None


_ERROR: tuple[Severity, ...] = ("error",)
_WARNING: tuple[Severity, ...] = ("warning",)
_NOTE: tuple[Severity, ...] = ("note",)
_NOTE_OR_WARNING: tuple[Severity, ...] = ("note", "warning")
_WARNING_OR_NOTE: tuple[Severity, ...] = ("warning", "note")
_ERROR_OR_WARNING: tuple[Severity, ...] = ("error", "warning")
_NONE, _TIMES, _VALUES, _SIZES, _ALL = Gate.NONE, Gate.TIMES, Gate.VALUES, Gate.SIZES, Gate.ALL

# By the heading under which the manual lists them.
SECTIONS: dict[str, dict[str, Code]] = {
    "Any file": {
        "cut_off": Code(_ERROR_OR_WARNING, _ALL, "The end of the file is missing, or the text is an excerpt."),
        "not_utf8": Code(_WARNING, _NONE, "Some names hold bytes that are not UTF-8."),
        "joined": Code(
            _NOTE, _NONE, "A program, an ETRecord or a data file was found beside the file. It fits, and is used."
        ),
        "not_joined": Code(
            _WARNING, _NONE, "A companion file was not used, because it does not fit or because several files fit."
        ),
        "companion_refused": Code(
            _WARNING, _TIMES | _VALUES, "The program beside a trace is damaged or does not fit it."
        ),
        "from_inspector": Code(
            _WARNING,
            _TIMES | _VALUES,
            "The trace came from an Inspector, which keeps only the last iteration of a loop.",
        ),
        "unreadable_line": Code(_ERROR_OR_WARNING, _ALL, "A line of a listing cannot be read, and is left out."),
        "lines_left_out": Code(_WARNING, _ALL, "Lines are missing from the middle of a listing."),
        "undefined_name": Code(_WARNING, _ALL, "A listing uses a value that it does not define."),
        "unknown_size": Code(_WARNING_OR_NOTE, _SIZES, "A tensor's size does not follow from its type and shape."),
        "unwritten_read": Code(_WARNING_OR_NOTE, _NONE, "A buffer is read before anything has written it."),
    },
    "Layers and memory plans": {
        "modules_unknown": Code(_NOTE, _NONE, "The files do not say which modules some or all operations belong to."),
        "weights_unknown": Code(_NOTE, _NONE, "Some weights are not known, so their totals are lower bounds."),
        "figures_are_bounds": Code(
            _NOTE, _NONE, "FLOPs and bytes were computed for the largest sizes of the dynamic shapes."
        ),
        "unknown_flops": Code(_NOTE, _NONE, "Some FLOPs are not known, so their totals are lower bounds."),
        "unnamed_weights": Code(
            _NOTE, _NONE, "A JAX model was passed by position, so its layers can only be told apart with `model=`."
        ),
        "unknown_trips": Code(_NOTE, _NONE, "The file does not say how often a loop runs."),
        "possible_overlap": Code(_WARNING_OR_NOTE, _NONE, "Two buffers share bytes, which may or may not be safe."),
        "live_overlap": Code(_ERROR_OR_WARNING, _NONE, "Two buffers share bytes while both are live."),
        "outside_arena": Code(_ERROR_OR_WARNING, _SIZES, "A buffer reaches outside its arena."),
    },
    "ExecuTorch programs and records": {
        "bad_index": Code(_ERROR, _ALL, "The program points at a value, segment or blob that it does not have."),
        "newer_schema": Code(_WARNING, _NONE, "The file holds fields of a newer ExecuTorch, and cannot be rewritten."),
        "unknown_operator": Code(_NOTE, _NONE, "It is not known whether an operator reads or writes its arguments."),
        "unknown_node": Code(_NOTE, _NONE, "A delegate's graph has node types that are newer than lowerlens."),
        "damaged_payload": Code(_WARNING, _ALL, "A delegate's blob cannot be read."),
        "external_data_missing": Code(_WARNING, _NONE, "Some weights are in a .ptd file that was not given."),
        "external_data_mismatch": Code(_ERROR, _ALL, "A .ptd file has fewer bytes under a key than the program needs."),
        "duplicate_data": Code(_NOTE_OR_WARNING, _NONE, "The same bytes are stored twice.", "pte.deduplicate"),
        "copies_unknown": Code(
            _NOTE, _NONE, "The file is on a server, and its blocks were not fetched to look for duplicates."
        ),
        "costly_padding": Code(
            _NOTE_OR_WARNING, _NONE, "Much of the file is padding between segments.", "pte.extract_delegate_segments"
        ),
        "unreferenced_data": Code(_NOTE_OR_WARNING, _NONE, "The file holds data that nothing refers to."),
        "no_handles": Code(_WARNING, _NONE, "An ETRecord has no map from instructions to nodes."),
    },
    "ExecuTorch traces": {
        "damaged_by_runtime": Code(_ERROR, _ALL, "The runtime damaged the trace while it logged a 16-bit float."),
        "empty_events": Code(_WARNING, _TIMES | _VALUES, "Some events hold no data that lowerlens knows."),
        "trailing_bytes": Code(_WARNING, _TIMES | _VALUES, "Bytes after the end of the trace were not read."),
        "run_incomplete": Code(
            ("warning", "error"), _TIMES | _VALUES, "Some runs stopped early, as they do after an error."
        ),
        "logged_intermediates": Code(_WARNING, _TIMES, "The times include the copying of logged tensors."),
        "no_debug_buffer": Code(_NOTE, _VALUES, "Tensors were logged, and the file with their bytes was not given."),
        "debug_buffer_short": Code(_ERROR, _ALL, "The debug buffer is cut off, or belongs to another run."),
        "unreadable_tensor": Code(_WARNING, _VALUES, "A logged tensor has an unknown type or impossible strides."),
        "clock_backwards": Code(_WARNING, _TIMES, "Some events end before they start."),
        "clock_wrapped": Code(_NOTE, _NONE, "The 32-bit clock wrapped around. Later times were corrected for that."),
        "coarse_clock": Code(_NOTE, _NONE, "A backend's clock is too coarse for most of its events."),
        "backend_clock": Code(_NOTE, _NONE, "The events of an unknown backend are on a clock of their own."),
        "backend_units": Code(_NOTE, _NONE, "A backend logs overlapping figures, which are not added to the run."),
        "estimated_times": Code(_NOTE, _NONE, "A backend estimates the times of its operations."),
        "children_overrun": Code(_WARNING, _NONE, "The events inside an event add up to more than the event."),
        "events_unaligned": Code(
            _NOTE_OR_WARNING, _NONE, "Some events inside delegates could not be matched to a node."
        ),
        "preempted": Code(_NOTE_OR_WARNING, _NONE, "The process seems to have been preempted in some runs."),
        "method_ambiguous": Code(_WARNING, _NONE, "Several methods run the same ops, so any of them may have run."),
        "methods_inferred": Code(_NOTE, _NONE, "Methods with the same ops were told apart by their loads and times."),
        "methods_pooled": Code(_WARNING, _TIMES, "The runs of two methods may have been counted as runs of one."),
        "phases_inferred": Code(_NOTE, _NONE, "The prefill was told apart from the decode steps by its times."),
        "shapes_are_bounds": Code(_NOTE, _NONE, "Shapes are the program's upper bounds, not the sizes that ran."),
    },
    "Advice on ExecuTorch models": {
        "outside_delegate": Code(_NOTE_OR_WARNING, _NONE, "Kernels outside the delegates take much of the run."),
        "no_delegate": Code(_NOTE_OR_WARNING, _NONE, "A method runs its matrix products with no delegate at all."),
        "constant_work": Code(_NOTE_OR_WARNING, _NONE, "Work that depends on no input is done again at every call."),
        "idle_copy": Code(_NOTE_OR_WARNING, _NONE, "Large copies have the same result as their input."),
        "permutes_cancel": Code(_NOTE_OR_WARNING, _NONE, "Permutes undo each other."),
        "quantize_pairs_cancel": Code(
            _NOTE_OR_WARNING, _NONE, "Values are quantized and then immediately dequantized."
        ),
        "float_in_quantized": Code(_NOTE_OR_WARNING, _NONE, "A quantized model has costly layers left in float."),
        "tied_embedding_twice": Code(_NOTE_OR_WARNING, _NONE, "A tied embedding is stored again for the output layer."),
        "cache_too_long": Code(_NOTE_OR_WARNING, _NONE, "The cache has far more positions than the trace used."),
        "logits_for_every_token": Code(_NOTE_OR_WARNING, _NONE, "A prefill computes logits that sampling ignores."),
        "cross_attention_recomputed": Code(
            _NOTE_OR_WARNING, _NONE, "A decoder recomputes the keys and values of the encoder's output at every step."
        ),
        "ram_for_bounds": Code(_NOTE_OR_WARNING, _NONE, "Most of a method's RAM is sized for its dynamic bounds."),
        "weights_packed_again": Code(_NOTE_OR_WARNING, _NONE, "XNNPACK packs a weight again for each of its uses."),
        "bound_below_declared": Code(
            _NOTE_OR_WARNING, _NONE, "An input's upper bound is lower than the one that the ETRecord declares."
        ),
    },
    "MIGraphX": {
        "missing_module": Code(_WARNING, _ALL, "The listing calls a module that it does not list."),
        "no_return": Code(_NOTE, _NONE, "The listing has no @return, so its last instruction is taken as the result."),
        "partial_report": Code(_WARNING, _TIMES, "A perf report lacks its end or some of its times."),
        "partial_summary": Code(_WARNING, _TIMES, "Rows are missing from the summary of a perf report."),
        "several_listings": Code(_NOTE, _NONE, "The text holds several listings or reports."),
        "offload_copy": Code(
            _NOTE, _NONE, "The note says whether the program was compiled with offload_copy, and gives the evidence."
        ),
        "release_ambiguous": Code(_WARNING, _NONE, "Several releases fit the file, and a pass differs between them."),
        "newer_than_releases": Code(
            _WARNING, _NONE, "The file comes from a MIGraphX that is newer than any known release."
        ),
        "alias_guessed": Code(_NOTE, _NONE, "lowerlens guessed which input an unknown operator overwrites."),
        "output_is_view": Code(_NOTE, _NONE, "A result is a view of its output buffer, with another shape."),
        "unwritten_result": Code(_NOTE, _NONE, "A result is an allocation that nothing writes."),
        "if_result_overwritten": Code(
            _ERROR_OR_WARNING, _NONE, "Another buffer overwrites the result of an `if` while it is live."
        ),
        "offset_wrapped": Code(_ERROR_OR_WARNING, _SIZES, "A scratch offset overflowed, as it can up to ROCm 6.3."),
        "concat_undone": Code(_NOTE_OR_WARNING, _NONE, "A concat is read only through slices that undo it."),
        "unfused_kernel": Code(_NOTE_OR_WARNING, _NONE, "A slice or a transpose keeps a pointwise op from fusing."),
    },
    "HLO, dumps and out-of-memory reports": {
        "no_entry": Code(_WARNING, _ALL, "The module lacks its entry computation."),
        "no_debug_info": Code(_NOTE, _NONE, "The HLO was printed without the names and lines of its instructions."),
        "fragment": Code(
            _NOTE, _SIZES, "The text is only part of a module, and its last computation is taken as the entry."
        ),
        "several_modules": Code(_WARNING, _SIZES, "The text holds a second module, which is left out."),
        "unknown_value": Code(_WARNING, _SIZES, "The buffer assignment names values that the text lacks."),
        "not_optimized": Code(_NOTE, _NONE, "A program's dump stops before its last stage."),
        "unreadable_program": Code(_WARNING, _SIZES, "A program of a dump cannot be read."),
        "several_reports": Code(_NOTE, _NONE, "The text holds several reports, and the first was read."),
        "only_totals": Code(_NOTE, _NONE, "An out-of-memory report has totals and lists no buffers."),
        "partial_listing": Code(_NOTE, _NONE, "The text has only some of the buffers that its report listed."),
        "tile_padding": Code(
            _WARNING_OR_NOTE, _NONE, "The finding names the shape that loses the most memory to a TPU's padding."
        ),
    },
    "Advice on JAX programs": {
        "saved_activations": Code(_NOTE, _NONE, "Activations that are saved for the backward pass fill the memory."),
        "not_donated": Code(_NOTE, _NONE, "Arguments are held twice, or copied, because they were not donated."),
        "replicated_weight": Code(
            _NOTE, _NONE, "Every device holds a full copy of a large weight, while other weights are sharded."
        ),
        "recompiles": Code(_WARNING, _NONE, "A function was compiled again while the profile was recorded."),
        "wide_float": Code(_NOTE, _NONE, "A model with 16-bit weights has large tensors in a wider type."),
        "cache_copied": Code(_NOTE, _NONE, "A whole cache is copied at every call, to change a small part of it."),
        "captured_constant": Code(_NOTE, _NONE, "A large array was closed over, and is compiled into the program."),
    },
    "XLA profiles": {
        "damaged_plane": Code(_ERROR, _ALL, "A plane is damaged, and left out."),
        "damaged_event": Code(_ERROR, _ALL, "Some events or their names cannot be read."),
        "damaged_hlo": Code(_ERROR, _ALL, "The HLO of a program is damaged, and left out."),
        "profiler": Code(_WARNING, _TIMES, "The profiler wrote an error or a warning, as when it drops events."),
        "no_ops": Code(
            ("warning", "error"), _TIMES, "The profile holds no ops. This is an error if it does hold kernels."
        ),
        "no_hlo": Code(_WARNING, _NONE, "The profile lacks the HLO of a program that ran, so its ops have no modules."),
        "unknown_op": Code(_WARNING, _NONE, "Ops ran that the program's HLO does not have."),
        "unknown_launch": Code(_NOTE, _NONE, "Some ops ran in launches that the profile does not hold."),
        "unplaced_kernels": Code(_ERROR, _ALL, "A device ran kernels that belong to no known launch or track."),
        "aggregated_events": Code(_ERROR, _ALL, "Some events are totals with no start time, and are left out."),
        "sparse_cores": Code(_WARNING, _NONE, "A TPU's SparseCores ran ops, which are left out of all times."),
        "unknown_activity": Code(_WARNING, _NONE, "It is not known whether some ops compute, communicate or copy."),
        "command_buffers": Code(_WARNING, _NONE, "Kernels ran in command buffers, which hide their ops."),
        "other_sessions": Code(_NOTE, _NONE, "The folder holds other sessions besides the one that was read."),
    },
    "XLA thunks": {
        "no_thunks": Code(_NOTE_OR_WARNING, _NONE, "The executable has no thunks."),
        "unknown_kind": Code(_WARNING, _NONE, "Some thunks are of a kind that is newer than lowerlens."),
        "race": Code(_ERROR, _ALL, "Work on two streams touches the same bytes, and nothing orders it."),
        "uninitialized_read": Code(_ERROR, _ALL, "A thunk reads bytes before anything has written them."),
        "slice_outside_allocation": Code(_WARNING, _SIZES, "A slice reaches outside its allocation."),
        "slice_not_rebased": Code(_WARNING, _NONE, "XLA's lowering leaves a slice in its virtual allocation."),
        "slice_overrun": Code(_WARNING, _NONE, "A lowered slice reaches past the buffer that it was given."),
        "index_past_table": Code(_WARNING, _NONE, "A slice names a virtual allocation that does not exist."),
    },
    "C-Kernel graphs": {
        "engine_error": Code(_ERROR, _ALL, "The engine wrote an error into the file."),
        "no_layout": Code(_NOTE, _SIZES, "No layout file was given, so activations have no sizes or offsets."),
        "unresolved_binding": Code(_WARNING, _NONE, "A binding names no buffer of the graph."),
        "direction_guessed": Code(
            _NOTE, _NONE, "lowerlens guessed from their names which arguments an unknown op writes."
        ),
        "disabled_buffer": Code(_NOTE, _NONE, "A node writes to a buffer that has no room in this mode."),
        "gradient_overwritten": Code(_WARNING, _NONE, "A gradient is overwritten where it should be summed."),
        "layer_order": Code(_WARNING, _NONE, "A layer reads the result of a layer that has not run yet."),
        "prefill_sized_scores": Code(
            _WARNING, _NONE, "A plan for one token reserves enough room for a prefill's attention scores."
        ),
        "engine_misreads_lowered": Code(_NOTE, _NONE, "The engine would misread this lowered graph if it loaded it."),
        "unknown_dtype": Code(_WARNING, _NONE, "The engine does not know a dtype, and uses fp32."),
        "unknown_role": Code(_WARNING, _NONE, "The engine does not know a role, and uses activation."),
        "unknown_scope": Code(_WARNING, _NONE, "The engine does not know a scope, and uses global."),
        "layer_coerced": Code(_WARNING, _NONE, "A layer's number does not fit the engine's 16 bits."),
        "flags_coerced": Code(_WARNING, _NONE, "A node's flags do not fit the engine's 8 bits."),
        "too_many_bindings": Code(_WARNING, _NONE, "A node has more bindings than the engine keeps."),
        "binding_dropped": Code(_WARNING, _NONE, "The engine drops a binding whose arg is not a string."),
        "shape_entry_dropped": Code(_WARNING, _NONE, "The engine drops some entries of a shape."),
        "undecoded_escape": Code(_WARNING, _NONE, "The engine leaves a JSON escape in a name undecoded."),
        "key_search": Code(_WARNING, _NONE, "The engine's text search finds another key of the same name first."),
    },
    "Reviews and diffs": {
        "no_times": Code(_ERROR, _ALL, "A trace, or a file that is named like a trace, holds no times."),
        "same_traces": Code(_ERROR_OR_WARNING, _TIMES, "The same trace was given for both sides."),
        "identical_traces": Code(_ERROR, _ALL, "A side has copies of one trace, which hide the noise."),
        "same_program": Code(_ERROR, _ALL, "The same file was given for both sides of a size or memory budget."),
        "recording_changed": Code(_ERROR, _ALL, "A recording's folder does not hold the files that were recorded."),
        "method_not_run": Code(_ERROR, _ALL, "A method of the program did not run, so it could not be compared."),
        "unmatched_phase": Code(_ERROR, _ALL, "A side, or some of its processes, has no runs of a phase."),
        "mixed_side": Code(_ERROR_OR_WARNING, _NONE, "The processes of one side ran different ops or programs."),
        "unrelated_models": Code(_ERROR, _ALL, "The sides share too few ops to be builds of one model."),
        "other_clock": Code(_ERROR, _ALL, "The sides' clocks seem to count in different units."),
        "weak_evidence": Code(_WARNING, _NONE, "A side has one usable trace, which makes the review inconclusive."),
        "disturbed_process": Code(_WARNING, _NONE, "A process was slow in all its runs, and was left out."),
        "processes_disagree": Code(_WARNING, _NONE, "Half of a side's processes were far slower than the rest."),
        "stalled_runs": Code(_WARNING, _NONE, "A few runs of one process took far longer, and were left out."),
        "outputs_not_compared": Code(
            ("warning", "error"), _NONE, "Some recorded outputs were not compared. With a floor, that is an error."
        ),
        "limit_unproven": Code(
            _ERROR, _ALL, "A figure cannot show that a ceiling holds, because it is a lower bound or is too noisy."
        ),
        "ram_near_ceiling": Code(
            _WARNING, _NONE, "The estimated RAM is under its ceiling, but by less than the estimate's error."
        ),
        "few_runs": Code(_NOTE, _NONE, "A trace has fewer than two warm runs."),
        "passed_over": Code(_NOTE, _NONE, "Some files among the traces are not traces, and were skipped."),
    },
    "Builds side by side": {
        "build_crashed": Code(_ERROR, _ALL, "The runtime could not run a build."),
        "build_not_finite": Code(
            _ERROR, _ALL, "A build returns NaN, or infinities that differ from those of the first build."
        ),
        "not_run": Code(
            _NOTE_OR_WARNING, _NONE, "Programs were not run, because that was requested or because there is no runtime."
        ),
        "sqnr_unknown": Code(_WARNING, _NONE, "A build's outputs cannot be compared with those of the first build."),
        "times_apart": Code(
            _WARNING, _NONE, "Some builds were run here, while others came with traces that were recorded separately."
        ),
        "tick_assumed": Code(_WARNING, _NONE, "A clock may count cycles, which were taken as nanoseconds."),
        "measure_partial": Code(_NOTE, _NONE, "A build's RAM leaves out something whose size is not known."),
        "ram_from_plan": Code(_NOTE, _NONE, "RAM is the compiler's plan, without what the runtime needs."),
        "inputs_differ": Code(_NOTE, _NONE, "The builds take inputs of different sizes, so they do different work."),
        "parts_left_out": Code(_NOTE, _NONE, "Only some of a file's methods or programs were counted."),
    },
    "Accuracy": {
        "values_missing": Code(_ERROR, _ALL, "Some logged tensors cannot be read."),
        "outputs_unpaired": Code(_ERROR, _ALL, "An output is missing, unreadable or of another size on one side."),
        "runs_unpaired": Code(_ERROR, _ALL, "One side has executions that the other lacks."),
        "pairing_refuted": Code(
            _NOTE, _NONE, "Two tensors were paired but turned out to hold different values, so they were left out."
        ),
        "outputs_only": Code(_NOTE, _NONE, "Only outputs were logged, so no layer can be named."),
    },
    "Rewrites": {
        "method_kept": Code(
            _NOTE, _NONE, "A method holds something that the optimizer does not understand, so it is left unchanged."
        ),
        "constant_work_left": Code(
            _NOTE, _NONE, "Arithmetic on constants was not folded, because no runtime was available."
        ),
        "tensors_hidden": Code(_NOTE, _NONE, "Some tensors inside a delegate could not be exposed."),
        "scheme_refused": Code(_NOTE, _NONE, "A layer cannot take the requested scheme, and got a more precise one."),
        "layers_unread": Code(_NOTE, _NONE, "A delegate holds work that cannot be read, and none of it was quantized."),
        "inputs_seeded": Code(
            _WARNING, _NONE, "The loss from quantizing was measured on seeded inputs rather than real ones."
        ),
        "bits_differ": Code(_ERROR, _ALL, "A rewrite that should keep every bit changes the outputs."),
        "run_failed": Code(_ERROR, _ALL, "The rewritten program fails on inputs that the original takes."),
        "one_size_only": Code(_ERROR, _ALL, "A method with dynamic sizes was verified at only one size."),
        "one_call_only": Code(_ERROR, _ALL, "A method with state was verified only on its first call."),
    },
}
CODES = {name: code for section in SECTIONS.values() for name, code in section.items()}
