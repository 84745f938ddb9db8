"""The shape of a model's input. Imports no torch, so that encoding need not."""

from __future__ import annotations

from dataclasses import dataclass, fields
from itertools import accumulate
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

# Every field's rows of the embedding table begin with these two.
NULL, UNSEEN = 0, 1
RESERVED_ROWS = 2
# Table row 0 belongs to no field. It fills the unused slots of a list.
PADDING = 0
# What a field describes. OTHER is the user, the occasion, or a mix.
USER_ID, ITEM_ID, ITEM, OTHER = "user_id", "item_id", "item", "other"


@dataclass(frozen=True)
class Layout:
    """Where each field lies in the embedding table and in a row of ids."""

    sizes: tuple[int, ...]  # table rows of each field, the reserved ones included
    widths: tuple[int, ...]  # slots of each field in a row of ids: more than one for a list
    sides: tuple[str, ...]  # what each field describes
    positions: int = 1  # distinct position codes; code 0 is "not known"

    @property
    def offsets(self) -> list[int]:
        """Each field's first table row, and then the table's length."""
        return list(accumulate(self.sizes, initial=PADDING + 1))


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # [rows, slots] int32, rows of the embedding table
    label: Tensor  # [rows] float32
    position: Tensor  # [rows] int64 position codes
    propensity: Tensor  # [rows] float32, the chance that the row was shown

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Tensor) -> Batch:
        return Batch(*(getattr(self, column.name)[rows] for column in fields(self)))
