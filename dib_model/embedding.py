"""One embedding table for all fields, read and updated by row."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from dib_model.batch import PADDING, RESERVED_ROWS, UNSEEN, Layout
from dib_model.collectives import Collectives
from dib_model.settings import Settings

INITIAL_SCALE = 0.05
TRACE_OF_USE = 1e-30  # too little to change a step
DRAWN_AT_ONCE = 2**16  # rows


@dataclass(frozen=True)
class Shards[Part]:
    """Something stored in `count` parts. Row r of a table is row r // count of part r % count."""

    count: int
    read: Callable[[int], Part]

    def places(self, shard: int, source: Tensor) -> tuple[Tensor, Tensor]:
        """Which of the table rows in `source` that shard has, and where. -1 is no row."""
        found = ((source >= 0) & (source % self.count == shard)).nonzero().flatten()
        return found, source[found] // self.count


def sum_by_id(ids: Tensor, source: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct `ids` [n], and for each the sum of its rows `values[source]`, repeatably."""
    ids, order = ids.sort(stable=True)
    distinct, counts = ids.unique_consecutive(return_counts=True)
    return distinct, embedding_bag(source[order], values, counts.cumsum(0) - counts, mode="sum")


class EmbeddingTable(nn.Module):
    """Autograd never sees the table, so a step costs the same whatever its length.

    The ranks in `owners` hold its rows in turn. Here that is one process; see `ShardedTable`.
    """

    weight: Tensor  # [own rows, dim]
    field_of_slot: Tensor  # [slots]
    first_slot: Tensor  # [fields]
    list_fields: Tensor  # those of several slots
    list_slots: Tensor
    list_starts: Tensor  # where each of `list_fields` begins among `list_slots`

    def __init__(self, layout: Layout, weight: Tensor, owners: Collectives | None = None) -> None:
        super().__init__()
        self.layout, self.owners = layout, owners or Collectives()
        self.has_lists = max(layout.widths) > 1
        self.inherited = torch.zeros(0, dtype=torch.int64)  # the rows that another model trained
        widths = torch.tensor(layout.widths)
        self.register_buffer("weight", weight)
        field_of_slot, lists = torch.repeat_interleave(widths), widths[widths > 1]
        places = {
            "field_of_slot": field_of_slot,
            "first_slot": widths.cumsum(0) - widths,
            "list_fields": (widths > 1).nonzero().flatten(),
            "list_slots": (widths > 1)[field_of_slot].nonzero().flatten(),
            "list_starts": (lists.cumsum(0) - lists).int(),
        }
        for name, tensor in places.items():
            self.register_buffer(name, tensor, persistent=False)

    @staticmethod
    def initial_weight(layout: Layout, dim: int, rank: int = 0, ranks: int = 1) -> Tensor:
        """A rank's rows of the table that one process would draw."""
        length = layout.offsets[-1]
        weight = torch.empty(len(range(rank, length, ranks)), dim)
        for start in range(0, length, DRAWN_AT_ONCE):
            drawn = torch.empty(min(DRAWN_AT_ONCE, length - start), dim).normal_(std=INITIAL_SCALE)
            drawn[: PADDING + 1 if start == 0 else 0] = 0
            own, first = drawn[(rank - start) % ranks :: ranks], len(range(rank, start, ranks))
            weight[first : first + len(own)] = own
        return weight

    def own_rows(self) -> range:
        return range(self.owners.rank, self.layout.offsets[-1], self.owners.size)

    def fetch(self, ids: Tensor, dim: int) -> None:
        """Make the first `dim` dimensions of these ids ready for `lookup`."""

    def located(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Embeddings, and where each id's lies among them."""
        return self.weight, ids

    def summed(
        self, collectives: Collectives, dense: Tensor, touched: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Sum `dense` over the ranks. Returns the own rows that any touched, with gradients."""
        touched, gradient = collectives.carried(
            {"dense": dense}, {"touched": touched, "row gradients": gradient}
        )
        if collectives.size == 1:
            return touched, gradient
        return sum_by_id(touched, torch.arange(len(touched), device=touched.device), gradient)

    def lookup(self, ids: Tensor, dim: int | None = None) -> Tensor:
        """[rows, slots] to [rows, fields, dim]: the first `dim` dimensions, or else all.

        A list's embedding is the mean of its values'."""
        rows, (weight, places) = len(ids), self.located(ids)
        first = places.index_select(1, self.first_slot) if self.has_lists else places
        found = weight[:, :dim].index_select(0, first.flatten()).unflatten(0, first.shape)
        if not self.has_lists:
            return found
        listed = places.index_select(1, self.list_slots)
        starts = torch.arange(rows, dtype=torch.int32, device=ids.device)[:, None] * listed.shape[1]
        # Cut afterwards, since `embedding_bag` would copy the whole of a table that was cut.
        sums = embedding_bag(
            listed.flatten(), weight, (starts + self.list_starts).flatten(), mode="sum"
        )
        means = sums[:, :dim].unflatten(0, (rows, len(self.list_fields))) / self._lengths(ids)
        return found.index_copy_(1, self.list_fields, means)

    def row_gradients(self, ids: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The transpose of `lookup`: the touched table rows, and the gradient of each."""
        rows, fields, dim = gradient.shape
        if self.has_lists:
            gradient = self._by_value(ids, gradient)
        source = torch.arange(rows, device=ids.device)[:, None] * fields + self.field_of_slot
        touched, sums = sum_by_id(ids.flatten(), source.flatten(), gradient.view(-1, dim))
        real = touched != PADDING
        return touched[real], sums[real]

    def padded_row_gradients(self, ids: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """`row_gradients` in no order, filled up with `PADDING` and zeros to the most rows that
        could be touched. On a GPU the order of each sum varies."""
        fields = zip(self.layout.sizes, self.layout.widths, strict=True)
        most = 1 + sum(min(size, len(ids) * width) for size, width in fields)
        if self.has_lists:
            gradient = self._by_value(ids, gradient)[:, self.field_of_slot]
        # Slot by slot, so that neighbouring writes to a common id merge.
        flat = ids.T.flatten()
        # With no sort: of the places that hold an id, the one that writes last stands for all.
        place = torch.arange(len(flat), dtype=ids.dtype, device=ids.device)
        chosen = ids.new_empty(len(self.weight)).index_put_((flat,), place)[flat]
        number = (chosen == place).cumsum(0, dtype=ids.dtype)[chosen] - 1
        touched = ids.new_full((most,), PADDING).index_put_((number,), flat)
        if self.has_lists:
            # Unused slots add zeros here and there, since additions to one address queue up.
            number = torch.where(flat == PADDING, place % most, number)
            gradient = gradient * (ids != PADDING)[..., None]
        number, gradient = number.view(-1, len(ids)).T.flatten(), gradient.flatten(0, 1)
        return touched, gradient.new_zeros(most, gradient.shape[1]).index_add_(0, number, gradient)

    def update(self, touched: Tensor, change: Tensor, scale: Tensor) -> None:
        self.weight[touched] = (self.weight[touched] + change) * scale

    def inherit(self, earlier: Shards[Tensor], source: Tensor) -> None:
        """`source` has, for each row of the whole table, its row in the `earlier` one, or -1."""
        source = source[self.owners.rank :: self.owners.size]
        self.inherited = (source >= 0).nonzero().flatten()
        for shard in range(earlier.count):
            own, theirs = earlier.places(shard, source)
            # Sampled negatives leave a model without r, so one table may be the narrower.
            rows = earlier.read(shard)[theirs, : self.weight.shape[1]]
            self.weight[own, : rows.shape[1]] = rows.to(self.weight)

    def fill_untrained(self, use: Tensor) -> None:
        """Give sensible values to rows that training never touched: those whose `use` is zero.

        A null or unseen row gets its field's mean, weighted by use. Any other gets the unseen row.
        """
        owners = self.owners

        def own(start: int, stop: int) -> slice:
            return slice(*(len(range(owners.rank, end, owners.size)) for end in (start, stop)))

        def total(name: str, by_field: list[Tensor]) -> Tensor:
            owners.carried({name: (sums := torch.stack(by_field))}, {})
            return sums

        def fill(rows: slice, value: Tensor) -> None:
            self.weight[rows][use[rows] == 0] = value

        ends = list(pairwise(self.layout.offsets))
        fields = [own(*pair) for pair in ends]
        uses = zip(fields, total("use", [use[rows].sum() for rows in fields]), strict=True)
        means = total(
            "means", [(use[f] / whole).nan_to_num() @ self.weight[f] for f, whole in uses]
        )
        for (start, _), mean in zip(ends, means, strict=True):
            fill(own(start, start + RESERVED_ROWS), mean)
        rows = (own(start + UNSEEN, start + UNSEEN + 1) for start, _ in ends)
        unseen = total("unseen", [self.weight[row].sum(0) for row in rows])
        for (start, stop), value in zip(ends, unseen, strict=True):
            fill(own(start + RESERVED_ROWS, stop), value)

    def _lengths(self, ids: Tensor) -> Tensor:
        """[rows, list fields, 1]: the values in each list. A field always has at least its null."""
        is_used = (ids.index_select(1, self.list_slots) != PADDING).to(self.weight)
        lengths = is_used.new_zeros(len(ids), len(self.first_slot))
        lengths.index_add_(1, self.field_of_slot[self.list_slots], is_used)
        return lengths.index_select(1, self.list_fields)[..., None]

    def _by_value(self, ids: Tensor, gradient: Tensor) -> Tensor:
        """A list's values share its gradient."""
        shares = gradient.index_select(1, self.list_fields) / self._lengths(ids)
        return gradient.index_copy(1, self.list_fields, shares)


class RowAdagrad:
    """Adagrad with one accumulator per table row, and a Gaussian prior on every row.

    The prior costs `prior` ‖e‖² / 2 once an epoch, however often the row occurs, so a
    rare id stays near zero and a common one is free. A row pays what it owes when next touched.
    A row may have several parts, of `part_dims`, whose gradients differ in scale. Each then has an
    accumulator of its own.
    """

    def __init__(
        self, table: EmbeddingTable, settings: Settings, prior: float, part_dims: list[int]
    ) -> None:
        self.table, self.settings, self.prior = table, settings, prior
        dims = torch.tensor(part_dims)
        # [parts, dim]: whether each dimension is in each part.
        self.parts = torch.eye(len(dims)).repeat_interleave(dims, 1).to(table.weight)
        self.means = (self.parts / self.parts.sum(1, keepdim=True)).T
        self.squares = table.weight.new_zeros(len(table.weight), len(dims))
        self.squares[table.inherited] = TRACE_OF_USE
        self.paid_until = table.weight.new_zeros(len(table.weight))

    def step(self, touched: Tensor, gradient: Tensor, epochs: Tensor | float) -> None:
        """`gradient` is of the summed loss, and zero in any dimensions that it leaves off the end.
        `epochs` is how far training has come."""
        if missing := self.table.weight.shape[1] - gradient.shape[1]:
            gradient = pad(gradient, (0, missing))
        squares = self.squares[touched] + gradient.square() @ self.means
        owed = self.prior * (epochs - self.paid_until[touched])
        self.squares[touched], self.paid_until[touched] = squares, epochs
        rate = (
            self.settings.embedding_learning_rate
            * (squares + self.settings.embedding_damping).rsqrt()
        )
        shrinking = 1 / (1 + rate * owed[:, None])
        self.table.update(touched, gradient * (-rate @ self.parts), shrinking @ self.parts)
