"""The profile that `profile` records of a JAX function."""

from pathlib import Path

from lowerlens.base.arguments import PathLike
from lowerlens.formats.xla.profile.trace import Trace
from lowerlens.formats.xla.thunks.executable import Executable
from lowerlens.wire.atomic_file import save_source
from lowerlens.wire.source import Source


class ProfiledTrace(Trace):
    """The trace that `profile` gives for a JAX function. It is held in memory, joined with its executable."""

    def __init__(self, source: Source, program: Executable | None) -> None:
        self._source = source
        super().__init__(source.name, [source], program)

    def summary(self) -> dict[str, str]:
        # Between two steps the donated arguments were copied, which the user's own loop does not do.
        return {label: fact for label, fact in super().summary().items() if label != "between runs"}

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the .xplane.pb, as JAX wrote it. It holds the HLO of every program that this process had compiled.

        Args:
            path: Where to write.
            overwrite: Replace a file that is there.

        Returns:
            The path.

        Raises:
            LowerlensError: The file exists or cannot be written.
            ArgumentTypeError: `path` is not a path.
        """
        return save_source(self._source, path, overwrite, False)
