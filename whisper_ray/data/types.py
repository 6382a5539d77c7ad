"""The small values that pass between the index, the schedule and a task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Split = Literal["train", "eval", "input"]
OnRows = Callable[[int], None] | None  # told how many rows have been read so far
Example = dict[str, Any]
"""One row of an index. Every task's has `line`, `id`, `target` and `length`."""


@dataclass(frozen=True)
class Row:
    """Examples that share one row of a batch, and the positions that they take up."""

    examples: Sequence[Example]
    source_length: int
    target_length: int

    @property
    def cost(self) -> float:
        """Its time, beside other rows', where none is padded."""
        return self.source_length + self.target_length


class Skip(NamedTuple):
    """An example whose bytes proved undecodable after the run began."""

    line: int
    id: str
    reason: str
    file: str = ""  # where a corpus has several
