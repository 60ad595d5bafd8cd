"""The public surface as it is now. `public_api.txt` pins it."""

import inspect
import tempfile
from dataclasses import fields, is_dataclass

import anywidget

import lowerlens as ll
from common import sample
from lowerlens import lessons
from lowerlens.cli import main
from precisions import example_sensitivity, example_tuning

# The classes that a user calls. Every other one is made by `load`, by a core or by a comparison.
CONSTRUCTORS = ("ll.etdump.Writer", "ll.History", "ll.migraphx.AllocationModel")
_OUT_OF_MEMORY = """Ran out of memory in memory space hbm. Used 21.00G of 15.75G hbm.
Largest program allocations in hbm:
  1. Size: 4.00G
     Shape: f32[8388608,1]{1,0:T(8,128)}
     Unpadded size: 32.00M
     ==========================
"""


def frame_owners():
    """An example of everything that has frames, by the name that the manual gives it."""
    kinds = ll.samples().drop_duplicates("kind")
    owners = {kind: sample(name) for kind, name in zip(kinds["kind"], kinds["name"], strict=True)}
    owners["xla_oom"] = ll.load(_OUT_OF_MEMORY)
    program, sides = sample("tagger.pte"), [ll.sample("baseline"), ll.sample("candidate")]
    models = [
        program.layers(),
        program.layout(),
        sample("tagger.etdp").timeline(),
        program.memory(),
        program.schedule(),
    ]
    models += [ll.review(*sides), ll.diff(program, program), ll.History(ll.collect([], tempfile.mkdtemp()).name)]
    models.append(ll.compare(sides))
    models.append(ll.check(program, max_size="1MB"))
    models.append(ll.accuracy(ll.sample("sound"), ll.sample("faulty")))
    models += [ll.pte.quantize(ll.sample("bert.pte")), example_tuning(), example_sensitivity()]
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


def public_names(prefix="ll", module=ll):
    """Each public function, class and object, under the name that a user types."""
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    for name in getattr(module, "__all__", None) or [name for name in own if name[0] != "_"]:
        value = getattr(module, name)
        if value is ll.errors:
            continue
        if inspect.ismodule(value):
            yield from public_names(f"{prefix}.{name}", value)
        else:
            yield f"{prefix}.{name}", value


def everything_public():
    return dict([*public_names(), *public_names("lessons", lessons)])


def attribute_names(cls, examples):
    """Those of the class, and those that only its instances have."""
    instances = [each for each in examples if type(each) is cls]
    return sorted({name for each in (cls, *instances) for name in dir(each) if name[0] != "_"})


def members(examples):
    for name, value in everything_public().items():
        yield described(name, value)
        if inspect.isclass(value) and not issubclass(value, Exception):
            for each in attribute_names(value, examples):
                yield described(f"{name}.{each}", getattr(value, each, None))
        elif is_dataclass(value):
            yield from (f"{name}.{each.name}" for each in fields(value))


def members_of_results():
    """Some results have no public class. A widget's members are those that it adds to ipywidgets'."""
    program = sample("tagger.pte")
    results = {
        "artifact.show()": program.show(),
        "model.show()": program.layout().show(),
        "ll.explore()": ll.explore(program),
        "feedback": lessons.memory.check_peak(None, []),
    }
    inherited = set(dir(anywidget.AnyWidget()))
    for label, result in results.items():
        yield from (f"{label}.{name}" for name in dir(result) if name[0] != "_" and name not in inherited)


def surface():
    owners = frame_owners()
    lines = [*members([*owners.values(), sample("ckernel_v8_decode.json")]), *members_of_results()]
    lines += [described(name, everything_public()[name].__init__) for name in CONSTRUCTORS]
    lines += [
        f"{owner}: {name}: {' '.join(frame)}" for owner, value in owners.items() for name, frame in value.frames.items()
    ]
    for name, command in main.commands.items():
        lines.append(f"lowerlens {name} {' '.join(flag for each in command.params for flag in each.opts)}")
    return lines
