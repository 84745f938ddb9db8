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
TRACE_OF_USE = 1e-30  # marks an inherited row as trained, but is too small to change a step
DRAWN_AT_ONCE = 2**16  # the table rows that are initialised at a time


@dataclass(frozen=True)
class Shards[Part]:
    """Something stored in `count` parts. Row r of a table is row r // count of part r % count."""

    count: int
    read: Callable[[int], Part]

    def places(self, shard: int, source: Tensor) -> tuple[Tensor, Tensor]:
        """Find the entries of `source`, a list of table rows, that are stored in `shard`.

        Return their indices in `source` and their rows within the shard. An entry of -1 is skipped.
        """
        in_shard = ((source >= 0) & (source % self.count == shard)).nonzero().flatten()
        return in_shard, source[in_shard] // self.count


def sum_by_id(ids: Tensor, source: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct `ids` in ascending order, and the sum of the values that belong to each.

    `ids[i]` contributes the row `values[source[i]]`. The order of summing is fixed, so the result
    is repeatable.
    """
    ids, order = ids.sort(stable=True)
    distinct, counts = ids.unique_consecutive(return_counts=True)
    return distinct, embedding_bag(source[order], values, counts.cumsum(0) - counts, mode="sum")


class EmbeddingTable(nn.Module):
    """The embeddings of all fields. Autograd never sees the table, so a step costs the same
    whatever its length.

    Row r belongs to rank r % size of `owners`. In this class one process holds every row;
    `ShardedTable` spreads them over several.
    """

    weight: Tensor  # [this rank's rows, dim]
    id_slots: Tensor  # the slots that hold ids. The slots below are counted among these
    field_of_slot: Tensor  # [slots]
    first_slot: Tensor  # [fields]
    list_fields: Tensor  # the numbers of the fields that have several slots
    list_slots: Tensor  # the slots of those fields
    list_starts: Tensor  # where each of `list_fields` begins among `list_slots`

    def __init__(self, layout: Layout, weight: Tensor, owners: Collectives | None = None) -> None:
        super().__init__()
        self.layout, self.owners = layout, owners or Collectives()
        self.has_lists = max(layout.id_widths) > 1
        self.inherited = torch.zeros(0, dtype=torch.int64)  # the rows that another model trained
        # Adagrad's accumulators as training left them, from which later training can go on.
        self.squares: Tensor | None = None
        widths = torch.tensor(layout.id_widths)
        self.register_buffer("weight", weight)
        field_of_slot, list_widths = torch.repeat_interleave(widths), widths[widths > 1]
        indices = {
            "id_slots": torch.tensor(layout.id_slots),
            "field_of_slot": field_of_slot,
            "first_slot": widths.cumsum(0) - widths,
            "list_fields": (widths > 1).nonzero().flatten(),
            "list_slots": (widths > 1)[field_of_slot].nonzero().flatten(),
            "list_starts": (list_widths.cumsum(0) - list_widths).int(),
        }
        for name, tensor in indices.items():
            self.register_buffer(name, tensor, persistent=False)

    @staticmethod
    def initial_weight(layout: Layout, dim: int, rank: int = 0, ranks: int = 1) -> Tensor:
        """Draw the table's random starting values, and return the rows that belong to `rank`.

        Every rank draws the whole table piece by piece, so the values are the same for any number
        of ranks.
        """
        length = layout.offsets[-1]
        weight = torch.empty(len(range(rank, length, ranks)), dim)
        for start in range(0, length, DRAWN_AT_ONCE):
            drawn = torch.empty(min(DRAWN_AT_ONCE, length - start), dim).normal_(std=INITIAL_SCALE)
            drawn[: PADDING + 1 if start == 0 else 0] = 0
            shard, first = (drawn[(rank - start) % ranks :: ranks], len(range(rank, start, ranks)))
            weight[first : first + len(shard)] = shard
        return weight

    def own_rows(self) -> range:
        """Return the numbers, in the whole table, of the rows that this rank holds."""
        return range(self.owners.rank, self.layout.offsets[-1], self.owners.size)

    def without_numbers(self, ids: Tensor) -> Tensor:
        """Return only those slots of a batch's `ids` that are rows of the table."""
        return ids.index_select(1, self.id_slots) if self.layout.with_numbers else ids

    def fetch(self, ids: Tensor, dim: int) -> None:
        """Make the first `dim` dimensions of these ids ready for `lookup`.

        Only a sharded table has anything to do here.
        """

    def weights_and_indices(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return a matrix that holds the embeddings of `ids`, and the row of each id in it."""
        return self.weight, ids

    def summed(
        self, collectives: Collectives, dense: Tensor, touched: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Sum a step's gradients over the ranks. `dense` is summed in place.

        Return the rows of this rank's table that any rank touched, and their summed gradients.
        """
        touched, gradient = collectives.carried(
            {"dense": dense}, {"touched": touched, "row gradients": gradient}
        )
        if collectives.size == 1:
            return touched, gradient
        return sum_by_id(touched, torch.arange(len(touched), device=touched.device), gradient)

    def lookup(self, ids: Tensor, dim: int | None = None) -> Tensor:
        """Return the embeddings [rows, fields, dim] of `ids` [rows, slots].

        Only the first `dim` dimensions are read, or all if it is None. A list's embedding is the
        mean of its values' embeddings.
        """
        ids = self.without_numbers(ids)
        rows, (weight, weight_rows) = len(ids), self.weights_and_indices(ids)
        first = weight_rows.index_select(1, self.first_slot) if self.has_lists else weight_rows
        embeddings = weight[:, :dim].index_select(0, first.flatten()).unflatten(0, first.shape)
        if not self.has_lists:
            return embeddings
        listed = weight_rows.index_select(1, self.list_slots)
        starts = torch.arange(rows, dtype=torch.int32, device=ids.device)[:, None] * listed.shape[1]
        # Slice to `dim` afterwards, since `embedding_bag` would copy the whole of a sliced table.
        sums = embedding_bag(
            listed.flatten(), weight, (starts + self.list_starts).flatten(), mode="sum"
        )
        means = sums[:, :dim].unflatten(0, (rows, len(self.list_fields))) / self._lengths(ids)
        return embeddings.index_copy_(1, self.list_fields, means)

    def row_gradients(self, ids: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return the table rows that `ids` touch, in ascending order, and the gradient of each.

        This is the backward pass of `lookup`: `gradient` is [rows, fields, dim].
        """
        ids, (rows, fields, dim) = self.without_numbers(ids), gradient.shape
        if self.has_lists:
            gradient = self._by_value(ids, gradient)
        source = torch.arange(rows, device=ids.device)[:, None] * fields + self.field_of_slot
        touched, sums = sum_by_id(ids.flatten(), source.flatten(), gradient.view(-1, dim))
        is_real_row = touched != PADDING
        return touched[is_real_row], sums[is_real_row]

    def padded_row_gradients(self, ids: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Do the work of `row_gradients` with fixed shapes, as a CUDA graph requires.

        The rows come in no order, and are filled up with `PADDING` and zero gradients to the
        largest number that could be touched. On a GPU the order of each sum varies.
        """
        ids, layout = self.without_numbers(ids), self.layout
        sizes = (
            len(self.weight) if n in layout.borrowing else s for n, s in enumerate(layout.sizes)
        )
        fields = zip(sizes, layout.id_widths, strict=True)
        limit = 1 + sum(min(size, len(ids) * width) for size, width in fields)
        if self.has_lists:
            gradient = self._by_value(ids, gradient)[:, self.field_of_slot]
        # Flatten slot by slot, so that neighbouring writes to a common id merge.
        flat_ids = ids.T.flatten()
        # Find distinct ids without sorting: the occurrence that writes last stands for all.
        index = torch.arange(len(flat_ids), dtype=ids.dtype, device=ids.device)
        representative = ids.new_empty(len(self.weight)).index_put_((flat_ids,), index)[flat_ids]
        dest = (representative == index).cumsum(0, dtype=ids.dtype)[representative] - 1
        touched = ids.new_full((limit,), PADDING).index_put_((dest,), flat_ids)
        if self.has_lists:
            # Spread the unused slots' zeros over all rows, since additions to one address queue up.
            dest = torch.where(flat_ids == PADDING, index % limit, dest)
            gradient = gradient * (ids != PADDING)[..., None]
        dest, gradient = dest.view(-1, len(ids)).T.flatten(), gradient.flatten(0, 1)
        return touched, gradient.new_zeros(limit, gradient.shape[1]).index_add_(0, dest, gradient)

    def update(self, touched: Tensor, change: Tensor, scale: Tensor) -> None:
        """Add `change` to the `touched` rows, and then multiply them by `scale`."""
        self.weight[touched] = (self.weight[touched] + change) * scale

    def inherit(self, earlier: Shards[Tensor], source: Tensor) -> None:
        """Copy embeddings from an earlier model's table, for a warm start.

        `source` has, for each row of the whole table, its row in the `earlier` one, or -1 if it is
        new.
        """
        source = source[self.owners.rank :: self.owners.size]
        self.inherited = (source >= 0).nonzero().flatten()
        for shard in range(earlier.count):
            target_rows, shard_rows = earlier.places(shard, source)
            # Sampled negatives leave a model without r, so one table may be the narrower.
            rows = earlier.read(shard)[shard_rows, : self.weight.shape[1]]
            self.weight[target_rows, : rows.shape[1]] = rows.to(self.weight)

    def fill_untrained(self, use: Tensor) -> None:
        """Give sensible values to rows that training never touched: those whose `use` is zero.

        A null or unseen row gets its field's mean, weighted by use. Any other gets the unseen row.
        """
        owners = self.owners

        def local_slice(start: int, stop: int) -> slice:
            return slice(*(len(range(owners.rank, end, owners.size)) for end in (start, stop)))

        def sum_over_ranks(name: str, by_field: list[Tensor]) -> Tensor:
            owners.carried({name: (sums := torch.stack(by_field))}, {})
            return sums

        def fill(rows: slice, value: Tensor) -> None:
            self.weight[rows][use[rows] == 0] = value

        bounds = list(pairwise(self.layout.offsets))
        fields = [local_slice(*pair) for pair in bounds]
        uses = zip(fields, sum_over_ranks("use", [use[rows].sum() for rows in fields]), strict=True)
        means = sum_over_ranks(
            "means", [(use[f] / field_use).nan_to_num() @ self.weight[f] for f, field_use in uses]
        )
        for (start, _), mean in zip(bounds, means, strict=True):
            fill(local_slice(start, start + RESERVED_ROWS), mean)
        rows = (local_slice(start + UNSEEN, start + UNSEEN + 1) for start, _ in bounds)
        unseen = sum_over_ranks("unseen", [self.weight[row].sum(0) for row in rows])
        for (start, stop), value in zip(bounds, unseen, strict=True):
            fill(local_slice(start + RESERVED_ROWS, stop), value)

    def _lengths(self, ids: Tensor) -> Tensor:
        """Count the values in each list, as [rows, list fields, 1]. An empty list counts its
        null."""
        is_used = (ids.index_select(1, self.list_slots) != PADDING).to(self.weight)
        lengths = is_used.new_zeros(len(ids), len(self.first_slot))
        lengths.index_add_(1, self.field_of_slot[self.list_slots], is_used)
        return lengths.index_select(1, self.list_fields)[..., None]

    def _by_value(self, ids: Tensor, gradient: Tensor) -> Tensor:
        """Divide each list field's gradient by the list's length, giving the share of each
        value."""
        shares = gradient.index_select(1, self.list_fields) / self._lengths(ids)
        return gradient.index_copy(1, self.list_fields, shares)


class RowAdagrad:
    """Adagrad with one accumulator per table row, and a Gaussian prior on every row.

    The prior adds `prior` ‖e‖² / 2 to the loss once an epoch, however often the row occurs, so a
    rare id stays near zero and a common one is hardly held back. The decay is lazy: a row gets all
    that has built up when it is next touched, and `paid_until` records that moment in epochs.

    A row may have several parts, of widths `part_dims`, whose gradients differ in scale. Each part
    then has an accumulator of its own.
    """

    def __init__(
        self, table: EmbeddingTable, settings: Settings, prior: float, part_dims: list[int]
    ) -> None:
        self.table, self.settings, self.prior = table, settings, prior
        self.damping, dims = settings.embedding_damping, torch.tensor(part_dims)
        # [parts, dim]: whether each dimension is in each part.
        self.parts = torch.eye(len(dims)).repeat_interleave(dims, 1).to(table.weight)
        self.means = (self.parts / self.parts.sum(1, keepdim=True)).T
        self.squares = table.weight.new_zeros(len(table.weight), len(dims))
        self.squares[table.inherited] = TRACE_OF_USE
        if table.squares is not None:
            self.squares.copy_(table.squares)
        self.paid_until = table.weight.new_zeros(len(table.weight))

    def step(self, touched: Tensor, gradient: Tensor, epochs: Tensor | float) -> None:
        """Apply one Adagrad update, and the prior's pending decay, to the `touched` rows.

        `gradient` is that of the summed loss. If it is narrower than the table, the remaining
        dimensions count as zero. `epochs` is how far training has come, as a fractional count.
        """
        if missing := self.table.weight.shape[1] - gradient.shape[1]:
            gradient = pad(gradient, (0, missing))
        squares = self.squares[touched] + gradient.square() @ self.means
        pending_decay = self.prior * (epochs - self.paid_until[touched])
        self.squares[touched], self.paid_until[touched] = squares, epochs
        rate = self.settings.embedding_learning_rate * (squares + self.damping).rsqrt()
        shrinking = 1 / (1 + rate * pending_decay[:, None])
        self.table.update(touched, gradient * (-rate @ self.parts), shrinking @ self.parts)
