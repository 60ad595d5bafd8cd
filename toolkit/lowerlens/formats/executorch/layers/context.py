"""What a user can give beside a program, which the file itself does not say."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from lowerlens.base.candidates import Candidates
from lowerlens.formats.executorch.etrecord.record import Record
from lowerlens.formats.executorch.layers.checkpoint import CheckpointTensor
from lowerlens.models.shapes import Dims

# By method, or None for any, and by an input's name or position.
InputShapes: TypeAlias = Mapping[tuple[str | None, str | int], Dims]


class Context(NamedTuple):
    record: Record | None = None
    checkpoint: Mapping[str, CheckpointTensor] | None = None
    # The length to assume for a dynamic input.
    tokens: int | None = None
    # A rewrite gave its instructions new numbers, or it is live. No saved record fits it, so `save` writes one.
    is_renumbered: bool = False
    # Likewise for its weights: it needs no .ptd but those attached, if any, and `save` writes them.
    owns_data: bool = False
    # In place of `record`, those to choose from once it is needed.
    records: Candidates | None = None
    # The shapes to assume for dynamic inputs.
    shapes: InputShapes | None = None

    def with_record_saved(self) -> "Context":
        """For a rewrite that keeps the numbers, but whose result should not be parted from its record."""
        return self._replace(is_renumbered=self.is_renumbered or self.record is not None)
