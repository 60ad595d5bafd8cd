"""The public surface as it is now. `python tests/surface.py` prints it, for `public_api.txt`."""

import inspect
import tempfile

import lowerlens as ll
from lowerlens import lessons
from lowerlens.cli import main
from support import sample


def frame_owners():
    """An example of everything that has frames, by the name that the manual gives it."""
    kinds = ll.samples().drop_duplicates("kind")
    owners = {kind: sample(name) for kind, name in zip(kinds["kind"], kinds["name"], strict=True)}
    program, sides = sample("tagger.pte"), [ll.sample("baseline"), ll.sample("candidate")]
    models = [program.layout(), sample("tagger.etdp").timeline(), program.memory(), program.schedule()]
    models += [ll.review(*sides), ll.diff(program, program), ll.collect([], tempfile.mkdtemp())]
    rewrites = {
        "pte": ll.pte.deduplicate(program),
        "migraphx": ll.migraphx.replace_allocate(sample("migraphx_if.txt")),
        "thunks": ll.thunks.lower(sample("thunky_race.pb"), [(0, 0, 4096)] * 3),
        "ckernel": ll.ckernel.lower(sample("ckernel_tiny.json"), "decode"),
    }
    return (
        owners
        | {type(each).__name__: each for each in models}
        | {f"Rewrite of {kind}": each for kind, each in rewrites.items()}
    )


def described(name, value):
    if not inspect.isroutine(value):
        return name
    signature = inspect.signature(value)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def members(prefix, module):
    for name in getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", "") == module.__name__ and name[0] != "_"
    ]:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from members(f"{prefix}.{name}", value)
            continue
        yield described(f"{prefix}.{name}", value)
        if inspect.isclass(value) and not issubclass(value, Exception):
            yield from (
                described(f"{prefix}.{name}.{each}", getattr(value, each)) for each in dir(value) if each[0] != "_"
            )


def surface():
    lines = [*members("ll", ll), *members("lessons", lessons)]
    lines += [described("ll.etdump.Writer", ll.etdump.Writer.__init__), described("ll.History", ll.History.__init__)]
    lines += [
        f"{owner}: {name}: {' '.join(frame)}"
        for owner, value in frame_owners().items()
        for name, frame in value.frames.items()
    ]
    for name, command in main.commands.items():
        lines.append(f"lowerlens {name} {' '.join(flag for each in command.params for flag in each.opts)}")
    return lines


if __name__ == "__main__":
    print(*surface(), sep="\n")
