"""The shape of a model's input. Importing it does not import torch, so the encoder can use it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import Tensor, device

# Every field's rows of the embedding table begin with these two.
NULL, UNSEEN = 0, 1
RESERVED_ROWS = 2
# Table row 0 belongs to no field. It fills the unused slots of a list.
PADDING = 0
# The entity that a field describes. PAIR is the item together with something else; OTHER is the
# user or the context.
USER_ID, ITEM_ID, ITEM, PAIR, OTHER = "user_id", "item_id", "item", "pair", "other"
# Added to popularity under a logarithm: users cannot tell apart items far below it.
POPULARITY_FLOOR = 0.01
# A slot that holds a number has it as a whole multiple of this step, so 0 is the usual value.
NUMBER_STEP = 2**-16
CLICK = "click"


class Head(NamedTuple):
    """An outcome that the model predicts besides the click."""

    name: str
    after: str | None = None  # `CLICK`, an earlier head, or None if a look is all that it needs
    is_amount: bool = False  # or else it is yes or no


def score_names(heads: Sequence[Head]) -> list[str]:
    """Return the names of the columns to rank by: the click's, and then each outcome's."""
    return ["score", *(f"score_{head.name}" for head in heads)]


def prediction_names(heads: Sequence[Head]) -> list[str]:
    """Return the names of the scores, and of the predictions for a row as it was shown."""
    score, *scores = score_names(heads)
    return [score, "probability", *scores, *(f"expected_{head.name}" for head in heads)]


@dataclass(frozen=True)
class Layout:
    """Where each field lies in the embedding table and in a row of ids."""

    sizes: tuple[int, ...]  # table rows of each field, the reserved ones included
    widths: tuple[int, ...]  # slots of each field in a row of ids
    entities: tuple[str, ...]  # what each field describes
    positions: int = 1  # distinct position codes; code 0 is "not known"
    contexts: int = 1  # distinct context codes; code 0 is any context without a code of its own
    has_ranker_score: bool = False
    counters: tuple[int, ...] = ()  # the numbers of the fields that count earlier days' rows
    numeric: tuple[int, ...] = ()  # the numbers of the fields whose rows are ascending bins
    # These fields have one id, and numbers in their other slots. In any other, all slots are ids.
    with_numbers: tuple[int, ...] = ()
    borrowing: tuple[int, ...] = ()  # these fields' ids are rows of another field
    heads: tuple[Head, ...] = ()

    @property
    def has_order(self) -> bool:
        """Whether the log says which of the items that it showed the ranker preferred."""
        return self.positions > 1 or self.has_ranker_score

    @property
    def offsets(self) -> list[int]:
        """Each field's first table row, and then the table's length."""
        return list(accumulate(self.sizes, initial=PADDING + 1))

    @property
    def id_widths(self) -> list[int]:
        """How many of each field's slots hold ids. They come first."""
        return [1 if n in self.with_numbers else width for n, width in enumerate(self.widths)]

    @property
    def id_slots(self) -> list[int]:
        """The slots that hold ids."""
        fields = zip(accumulate(self.widths, initial=0), self.id_widths, strict=False)
        return [slot for start, width in fields for slot in range(start, start + width)]

    def slots_of(self, *entities: str) -> list[bool]:
        """Return for each slot whether its field describes one of `entities`."""
        fields = zip(self.entities, self.widths, strict=True)
        return [entity in entities for entity, width in fields for _ in range(width)]

    @property
    def unseen(self) -> list[int]:
        """The row of ids in which every field has a value that training never saw."""
        fields = zip(self.offsets, self.widths, strict=False)
        return [id for first, width in fields for id in (first + UNSEEN, *[PADDING] * (width - 1))]


@dataclass(frozen=True)
class Batch:
    """Rows of model input, as one tensor for each column.

    The `COLUMNS` have shape [rows], and those `BY_HEAD` have shape [rows, heads].
    """

    ids: Tensor  # [rows, slots] int32: rows of the embedding table, and numbers
    label: Tensor
    position: Tensor  # position codes
    propensity: Tensor  # the chance that the row was shown
    uniform: Tensor  # 1 if it was shown at random
    key: Tensor  # a hash of the event, which seeds its sampled items
    item: Tensor  # a hash of the item
    period: Tensor  # counted backwards: 0 is the last period before the model's date
    clicks: Tensor  # the item's clicks in the window before the row's day
    popularity: Tensor  # the item's popularity in the period before the row's day
    # The item's popularity in the row's own period. It includes the label, so it is never served.
    own_popularity: Tensor
    context: Tensor  # context codes
    shuffled: Tensor  # 1 if it is one of the ranker's items, in a random order
    after_click: Tensor  # 1 if a row above it was clicked: it knows labels, so is never served
    ranker_score: Tensor  # the share of rows that the logging ranker scored lower; 0 if not known
    sampled: Tensor  # 1 if its item was sampled, and not shown
    log_weight: Tensor  # the logarithm of the row's weight in the loss
    outcomes: Tensor  # each outcome's value so far
    maturity: Tensor  # the share of each outcome that has had time to arrive; 0 if it is unknown

    @staticmethod
    def of(ids: Tensor, **columns: Tensor) -> Batch:
        """Build a batch from `ids` and the given columns, filling the other columns with zeros."""
        import torch

        zeros = {n: ids.new_zeros(len(ids), dtype=getattr(torch, t)) for n, t in COLUMNS.items()}
        no_heads = dict.fromkeys(BY_HEAD, zeros["label"].new_zeros(len(ids), 0))
        return Batch(ids, **zeros | no_heads | columns)

    @staticmethod
    def joined(parts: Sequence[Batch]) -> Batch:
        """Concatenate the rows of several batches."""
        import torch

        return Batch(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def to(self, target: device | str) -> Batch:
        return Batch(*(column.to(target) for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Tensor) -> Batch:
        return Batch(*(column[rows] for column in vars(self).values()))


BY_HEAD = ("outcomes", "maturity")
COLUMNS = {
    name: "int64" if name in ("position", "key", "item", "period", "context") else "float32"
    for name in list(Batch.__annotations__)[1:]
    if name not in BY_HEAD
}


class OutcomeTotals(NamedTuple):
    """The size of one outcome in the training window."""

    mean: float  # for a row, once all of it has arrived
    unit: float = 1.0  # the sum of the values' squares over the sum of the values


@dataclass(frozen=True)
class LogTotals:
    """Totals over the training rows, from which a model's first weights are set.

    The nested sequences are indexed by context code, and then by position code.
    """

    clicks: float
    shown: Sequence[Sequence[float]]  # the number of rows
    after_click: Sequence[Sequence[float]]  # the number of rows that had a click above them
    examination: Sequence[float]  # by position code
    has_random_rows: bool = False
    outcomes: Sequence[OutcomeTotals] = ()  # by head

    @property
    def rows(self) -> int:
        return round(sum(map(sum, self.shown)))


class Rows(Protocol):
    """A rank's view of a data set. `len` counts the rows of all ranks."""

    def __len__(self) -> int: ...

    def batches(self, size: int, seed: int, epoch: int) -> Iterator[tuple[Batch, int]]:
        """Yield this rank's part of each global batch, which may be empty, with the length of the
        whole global batch."""
