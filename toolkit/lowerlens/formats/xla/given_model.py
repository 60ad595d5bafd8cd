"""Hands `model=` to the programs of a file that has just been read."""

from copy import deepcopy

from lowerlens.base.artifact import Artifact
from lowerlens.formats.xla.dump import Dump, name_dump
from lowerlens.formats.xla.hlo.model_names import name_all, trees_of
from lowerlens.formats.xla.hlo.program import Hlo, module_in
from lowerlens.formats.xla.hlo.schema import HloProto
from lowerlens.formats.xla.profile.programs import hlo_of
from lowerlens.formats.xla.profile.trace import Trace, programs_of
from lowerlens.formats.xla.thunks.executable import Executable, contents_of


def name_programs(artifact: Artifact, model: object) -> None:
    trees = trees_of(model)
    if isinstance(artifact, Dump):
        name_dump(artifact, trees)
    elif isinstance(artifact, Trace):
        programs = programs_of(artifact)
        for each in programs:
            each.given = None if each.given is None else _copy(each.given)
        name_all([each.module for each in programs if each.ops and each.module], trees)
    elif isinstance(artifact, Hlo | Executable):
        name_all([hlo_of(artifact)], trees)


def _copy(given: Hlo | Executable) -> Hlo | Executable:
    """The user's own artifact must not change."""
    if isinstance(given, Executable):
        copy: Hlo | Executable = Executable(given.name, deepcopy(contents_of(given).unwrapped))
    else:
        module = module_in(given)
        copy = Hlo(given.name, HloProto(hlo_module=module.stored, buffer_assignment=module.assignment))
    hlo_of(copy).given_mesh = hlo_of(given).given_mesh
    return copy
