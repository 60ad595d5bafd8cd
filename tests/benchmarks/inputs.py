"""The benchmark's files: the corpus's large ones, and others made by repeating real content."""

import gzip
import json
import lzma
import re
import shutil
import struct
import subprocess
from functools import reduce, wraps
from pathlib import Path

import numpy as np

import lowerlens as ll
from corpus import CORPUS
from executorch_peer import PEER
from lowerlens.formats.executorch.etdump.schema import ROOT
from lowerlens.formats.executorch.optimizer.editing import Editor
from lowerlens.formats.executorch.optimizer.writing import write_method
from lowerlens.formats.executorch.rewrites.draft import PteDraft, Segment, assemble
from lowerlens.formats.xla.profile.planes import Plane
from lowerlens.formats.xla.thunks.executable import contents_of
from lowerlens.wire.buffer import Buffer
from lowerlens.wire.flatbuffer import Tables
from lowerlens.wire.protos import wire_fields, write_varint
from lowerlens.wire.source import Extent, MemorySource

RELEASE = "01c1f8e"


def kept(make):
    """A maker takes the path to write and a scale. Its file is made once, in the folder given."""

    @wraps(make)
    def path_of(folder, scale=1):
        if not (path := folder / f"{make.__name__}_x{scale}").exists():
            make(partial := path.with_suffix(".partial"), scale)
            partial.rename(path)
        return path

    return path_of


def large(name):
    packed = CORPUS / "large" / f"{name}.xz"
    return lzma.decompress(packed.read_bytes()) if packed.exists() else packed.with_suffix("").read_bytes()


@kept
def long_profile(path, scale):
    """The host's plane over again, a little later each time."""
    path.write_bytes(data := large("jax_1m.xplane.pb"))
    planes = (content for number, _, content in wire_fields(memoryview(data)) if number == 1)
    host = Plane.FromString(max(planes, key=len))
    with path.open("ab") as file:
        for _ in range(scale - 1):
            for line in host.lines:
                line.timestamp_ns += 10**12
            file.write(b"\x0a" + write_varint(host.ByteSize()) + host.SerializeToString())


@kept
def last_release(path, _):
    """Its source, from this repository's history."""
    command = ["git", "archive", RELEASE, "toolkit", "widgets", "sample_artifacts"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout
    path.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", path], input=archive, check=True)


@kept
def long_hlo(path, scale):
    """A training step's computations over again under other names, each entry called by a new one."""
    text = gzip.decompress((CORPUS / "jax/transformer/as_text0.txt.gz").read_bytes()).decode()
    head, body = text[: (start := text.index("\n%"))], text[start:]
    copies, entry = -(-100_000 * scale // body.count(" = ")), re.search(r"ENTRY %(\S+)", body)[1]
    with path.open("w") as file:
        file.write(head)
        for at in range(copies):
            file.write(
                re.sub(r"%([\w.-]+)", rf"%\1.{at}", body.replace("ENTRY ", "").replace("/layers/", f"/layers{at}/"))
            )
        calls = "".join(f"  %call.{at} = f32[] call(), to_apply=%{entry}.{at}\n" for at in range(copies))
        file.write(f"ENTRY %whole () -> f32[] {{\n{calls}}}\n")


@kept
def many_instructions(path, scale):
    """The method over again under other names."""
    if scale == 1:
        path.write_bytes(large("many_instructions.pte"))
        return
    draft = PteDraft(ll.load(large("many_instructions.pte")))
    [method] = draft.tree["methods"]
    draft.tree["methods"], draft.edited = (
        [method | {"name": f"forward{at or ''}".encode()} for at in range(scale)],
        True,
    )
    assemble(draft).save(path, overwrite=True)


@kept
def many_methods(path, scale):
    """Two builds of a small perceptron under 200 names. The second has lost one of them."""
    path.mkdir()
    for side, count in (("before", 200 * scale), ("after", 200 * scale - 1)):
        draft = PteDraft(ll.load(ll.sample("mlp_external.pte")))
        [method] = draft.tree["methods"]
        draft.tree["methods"], draft.edited = [method | {"name": b"method%d" % at} for at in range(count)], True
        assemble(draft).save(path / f"{side}.pte")


@kept
def huge_constant(path, _scale):
    """An export of one table of 2 GiB."""
    script = """
import sys, torch
from executorch import exir
exported = torch.export.export(torch.nn.Embedding(2**19, 2**10), (torch.zeros(1, dtype=torch.long),))
with open(sys.argv[1], "wb") as file:
    exir.to_edge(exported).to_executorch().write_to_file(file)
"""
    subprocess.run([PEER, "-c", script, path], check=True, capture_output=True)


@kept
def beside_a_log(path, _scale):
    """The sample baseline's traces, and a phone's log of 1 GB."""
    shutil.copytree(ll.sample("baseline"), path)
    with (path / "logcat.txt").open("wb") as file:
        file.writelines([b"01-01 12:00:00.000  1234  1234 I Choreographer: a frame took 17 ms\n" * 15_000] * 1000)


@kept
def long_method(path, scale):
    """One method that does the work of `many_instructions` over again, each time on the result before."""
    editor = Editor(ll.load(large("many_instructions.pte")))
    [(name, graph)] = editor.graphs.items()
    for _ in range(scale - 1):
        again = Editor(editor.before).graphs[name]
        again.replace(again.inputs[0], graph.outputs[0])
        graph.steps, graph.outputs = graph.steps + again.steps, again.outputs
    write_method(editor.trees[name], graph.steps, graph.inputs, graph.outputs, editor.stored)
    editor.stored.finish()
    assemble(editor.draft).save(path, overwrite=True)


@kept
def heavy_weights(path, scale):
    """A real XNNPACK program with 460 MB more of named weights, in pieces the size of GPT-2's."""
    draft, size = PteDraft(ll.load(ll.sample("transformer_xnnpack.pte"))), 4_600_000
    noise = MemorySource(np.random.default_rng(0).bytes(2 * size), "noise")
    weights = [
        {"key": f"weight {at}".encode(), "segment": Segment.of(Extent(noise, 64 * at, size))}
        for at in range(100 * scale)
    ]
    draft.tree["named_data"], draft.edited = [*draft.tree["named_data"], *weights], True
    assemble(draft).save(path, overwrite=True, progress=False)


@kept
def published_weights(path, scale):
    """The 135M-parameter language model, with 1.9 GB more of named weights: 480 that differ, in four sizes."""
    draft, noise = PteDraft(ll.load(large("llm_135m.pte"))), MemorySource(np.random.default_rng(0).bytes(2**23), "")
    sizes = [1_000_000, 2_000_000, 5_000_000, 8_000_000] * 120 * scale
    weights = [
        {"key": f"weight {at}".encode(), "segment": Segment.of(Extent(noise, 64 * at, size))}
        for at, size in enumerate(sizes)
    ]
    draft.tree["named_data"], draft.edited = [*draft.tree["named_data"], *weights], True
    assemble(draft).save(path, overwrite=True, progress=False)


def later_copies(data, count):
    """Copies of a trace, each of which begins after the one before has ended."""
    root = Tables.root(Buffer(Extent(MemorySource(data, ""), 0, len(data))), ROOT, at=4)
    events = root.items("runs").items("events").table("profile")
    events = events[events.present]
    slots = (events.schema.fields[name].slot for name in ("start", "end"))
    places = np.concatenate([events.positions + events._offsets(slot) for slot in slots])
    for copy in range(count):
        moved = bytearray(data)
        np.ndarray(len(data) - 7, "<u8", moved, strides=(1,))[places] += copy * events.scalar("end").max()
        yield moved


def repeated_trace(data, scale):
    """A new root whose runs are those of `scale` copies. FlatBuffer offsets are relative, so each copy stays valid."""
    if scale == 1:
        return data
    data += bytes(-len(data) % 8)
    table = 4 + struct.unpack_from("<I", data, 4)[0]
    field = table + struct.unpack_from("<H", data, table - struct.unpack_from("<i", data, table)[0] + 6)[0]
    vector = field + struct.unpack_from("<I", data, field)[0]
    slots = vector + 4 + 4 * np.arange(struct.unpack_from("<I", data, vector)[0])
    runs = slots + np.frombuffer(data, "<u4", len(slots), vector + 4)
    start = -(-(32 + 4 * scale * len(runs)) // 8) * 8
    targets = np.concatenate([start + copy * len(data) + runs for copy in range(scale)])
    head = struct.pack("<II4s4HiII", start + scale * len(data) - 4, 16, b"ED00", 8, 8, 0, 4, 8, 4, len(targets))
    offsets = (targets - 32 - 4 * np.arange(len(targets))).astype("<u4").tobytes()
    return (head + offsets).ljust(start, b"\0") + b"".join(later_copies(data, scale))


@kept
def long_trace(path, scale):
    path.write_bytes(repeated_trace(large("long_1m.etdp"), scale))


@kept
def wide_trace(path, scale):
    path.write_bytes(repeated_trace(large("wide_100k.etdp"), scale))


@kept
def migraphx_module(path, scale):
    header, *body, last = large("migraphx_21k.before.txt").decode().strip().splitlines()
    text, lines, returned = "\n".join(body), [header], []
    parameter = re.compile(
        r"(?<![\w.])(" + "|".join(map(re.escape, re.findall(r"^(\S+) = @param", text, re.M))) + r")(?=[,) ])"
    )

    def renumbered(old, copy):
        return re.sub(r"@(\d+)", lambda found: f"@{int(found[1]) + copy * len(body)}", old)

    for copy in range(scale):
        lines.append(renumbered(parameter.sub(rf"c{copy}.\1", text) if copy else text, copy))
        returned.append(renumbered(last[last.index("(") + 1 : last.index(")")], copy))
    path.write_text("\n".join([*lines, f"@{scale * len(body)} = @return({','.join(returned)}), target_id=0\n"]))


@kept
def crowded_module(path, scale):
    """Buffers of many sizes that all live until one last kernel reads them."""
    count, lines = 10_000 * scale, ["x = @param:x -> float_type, {1}, {1}"]
    for at, length in enumerate([*np.random.default_rng(0).integers(1, 4096, count), 1]):
        shape = f"float_type, {{{length}}}, {{1}}"
        inputs = "x" if at < count else ",".join(f"@{2 * each + 2}" for each in range(count))
        lines.append(f"@{2 * at + 1} = hip::allocate[shape={shape}] -> {shape}")
        lines.append(f"@{2 * at + 2} = gpu::code_object[symbol_name=k]({inputs},@{2 * at + 1}) -> {shape}")
    path.write_text("\n".join([*lines, f"@{len(lines)} = @return(@{len(lines) - 1})\n"]))


@kept
def long_summary(path, scale):
    """Rows as `--detailed` prints them, between lines of brackets that never close, on which a pattern backtracks."""
    row = "gpu::code_object::k{}<float_type(1x256x14x14, 256x256x3x3)>: 0.3ms / 5 = 0.06ms, 1%\n"
    brackets = "a<" * 1200 * scale
    rows = "".join(map(row.format, range(10_000 * scale)))
    path.write_text(f"Summary:\n{brackets}\n{rows}{brackets}>: 1ms, 1%\n")


@kept
def deep_executable(path, scale):
    """The cache entry itself or, scaled, its bare proto with the thunks over again."""
    if scale == 1:
        path.write_bytes(large("xla_deep250-cache"))
        return
    message = contents_of(ll.load(large("xla_deep250-cache"))).message
    path.write_bytes(
        message.SerializeToString() + type(message)(thunks=message.thunks).SerializeToString() * (scale - 1)
    )


@kept
def long_graph(path, scale):
    document = json.loads(ll.sample("ckernel_qwen2.json").read_text())
    layer = [node for node in document["nodes"] if node["layer"] == 0]
    document["nodes"] = [layer[at % len(layer)] | {"layer": at // len(layer)} for at in range(10_000 * scale)]
    document["config"]["num_layers"] = document["nodes"][-1]["layer"] + 1
    path.write_text(json.dumps(document, indent=1))


@kept
def trace_farm(path, scale):
    """A hundred traces for each unit of scale. Zeros after its end make each a file of its own."""
    shutil.rmtree(path, ignore_errors=True)
    data = ll.sample("mobilenet_portable.etdp").read_bytes()
    for at in range(100 * scale):
        (path / f"build{at // 10}").mkdir(parents=True, exist_ok=True)
        (path / f"build{at // 10}" / f"{at}.etdp").write_bytes(data + bytes(at))


@kept
def language_model(path, _scale):
    path.write_bytes(large("llm_135m.pte"))


@kept
def language_record(path, _scale):
    path.write_bytes(large("llm_135m.etrecord"))


@kept
def language_model_run(path, _scale):
    path.mkdir()
    for suffix in ("pte", "etdp", "etrecord"):
        (path / f"llm.{suffix}").write_bytes(large(f"llm_135m.{suffix}"))


@kept
def eight_builds(path, _scale):
    """In one folder, each with its record."""
    path.mkdir()
    for suffix in ("pte", "etrecord"):
        (first := path / f"build0.{suffix}").write_bytes(large(f"llm_135m.{suffix}"))
        for number in range(1, 8):
            (path / f"build{number}.{suffix}").hardlink_to(first)


@kept
def checkpointed(path, _scale):
    """A program whose constants are 16 matrices of 32 MiB, and a checkpoint that holds them."""
    path.mkdir()
    script = """
import sys, torch
from executorch import exir
model = torch.nn.Sequential(*(torch.nn.Linear(2896, 2896) for _ in range(16)))
program = exir.to_edge(torch.export.export(model, (torch.ones(1, 2896),))).to_executorch()
open(sys.argv[1], "wb").write(program.buffer)
"""
    subprocess.run([PEER, "-c", script, path / "model.pte"], check=True, capture_output=True)
    program, header, offset = ll.load(path / "model.pte"), {}, 0
    constants = program.tensors.query("storage == 'constant'")
    for value, dims, size in zip(constants["value"], constants["dims"], constants["size_bytes"], strict=True):
        header[f"layer{value}.weight"] = {
            "dtype": "F32",
            "shape": dims,
            "data_offsets": [offset, offset := offset + size],
        }
    with (path / "model.safetensors").open("wb") as file:
        file.write(len(text := json.dumps(header, default=int).encode()).to_bytes(8, "little") + text)
        for value in constants["value"]:
            file.write(program.constant("forward", value).tobytes())


@kept
def logged_pair(path, _scale):
    """Two runs of 64 tensors of 32 MiB, the second with a little noise."""
    path.mkdir()
    tensor = np.random.default_rng(0).standard_normal(2**23, np.float32)
    for side, values in (("baseline", tensor), ("candidate", tensor + 0.001 * tensor[::-1])):
        writer = ll.etdump.Writer()
        writer.block("Execute")
        for instruction in range(64):
            writer.log_profile("OPERATOR_CALL", instruction, instruction + 1, instruction=instruction)
            writer.log_value(values, instruction=instruction)
        writer.log_value(values[:8], output=True)
        writer.save(path / f"{side}.etdp", path / f"{side}.bin")


def _unscoped_step():
    """The optimized text of a training step whose model is plain functions, with no scope."""
    import jax
    import optax

    def block(weights, x):
        normed = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True)) * weights["norm"]["scale"]
        return x + jax.nn.gelu(normed @ weights["up"]["w"]) @ weights["down"]["w"]

    def step(net, state, x):
        gradients = jax.grad(lambda net: (reduce(lambda x, each: block(each, x), net["blocks"], x) ** 2).sum())(net)
        updates, state = optimizer.update(gradients, state, net)
        return optax.apply_updates(net, updates), state

    layer = {"norm": {"scale": np.ones(64)}, "up": {"w": np.ones((64, 256))}, "down": {"w": np.ones((256, 64))}}
    net, optimizer = {"blocks": [layer] * 4}, optax.adamw(1e-3)
    return jax.jit(step).lower(net, optimizer.init(net), np.ones((32, 64))).compile().as_text()


@kept
def unscoped_hlo(path, scale):
    """That step over again in one entry computation, each time with arguments of its own."""
    text = _unscoped_step()
    head, rest = text[: (start := text.index("\n%"))], text[start:]
    called, _, entry = rest.partition("\nENTRY ")
    *lines, root = (line for line in entry.splitlines()[1:] if " = " in line)
    shapes, results = re.search(r"= \((.*?)\) tuple\((.*?)\)", root).groups()
    copies, count = range(-(-100_000 * scale // rest.count(" = "))), entry.count(" parameter(")

    def renamed(part, at):
        return re.sub(r"%([\w.-]+)", rf"%\1.{at}", part).replace("blocks", f"blocks{at}")

    with path.open("w") as file:
        file.write("HloModule jit_step, is_scheduled=true\n" + head.partition("\n")[2])
        file.writelines(renamed(called, at) for at in copies)
        file.write("\nENTRY %whole {\n")
        for at in copies:
            own = renamed("\n".join(lines), at) + "\n"
            file.write(re.sub(r"(?<= parameter\()\d+", lambda number, at=at: str(int(number[0]) + at * count), own))
        every = ", ".join(renamed(results, at) for at in copies)
        file.write(f"  ROOT %results = ({', '.join(shapes for _ in copies)}) tuple({every})\n}}\n")
