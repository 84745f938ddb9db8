"""An embedding table spread over the ranks by row. Only a batch's distinct rows travel."""

import torch
from torch import Tensor

from dib_model.batch import PADDING
from dib_model.collectives import Collectives
from dib_model.embedding import EmbeddingTable, sum_by_id


class ShardedTable(EmbeddingTable):
    """An embedding table of which each rank holds every n-th row.

    All ranks must call `fetch` together, even one whose part of a batch is empty.
    """

    def fetch(self, ids: Tensor, dim: int) -> None:
        """Copy the first `dim` dimensions of the rows in `ids` from the ranks that own them.

        It also sends the other ranks the rows that they ask for, and remembers both for `summed`.
        """
        ids = self.without_numbers(ids)
        self.fetched = torch.cat([ids.new_tensor([PADDING]), ids.flatten()]).unique()
        wanted, ranks = self.fetched[1:], self.owners.size
        self.by_owner = (wanted % ranks).argsort(stable=True)
        self.counts = (wanted % ranks).bincount(minlength=ranks)
        self.asked, asked_counts = self._swap("ids", wanted[self.by_owner] // ranks, self.counts)
        received, _ = self._swap("rows", self.weight[self.asked, :dim], asked_counts)
        self.copies = self.weight.new_zeros(len(self.fetched), dim)
        self.copies[1 + self.by_owner] = received

    def weights_and_indices(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the copies that `fetch` made, and the row of each id among them."""
        return self.copies, torch.searchsorted(self.fetched, ids.contiguous(), out_int32=True)

    def summed(
        self, collectives: Collectives, dense: Tensor, touched: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Sum `dense` over the ranks in place, and send each row's gradient to the row's owner.

        The touched rows are those that were fetched, so their gradients go back the same way.
        Return the rows of this shard that any rank touched, and their summed gradients.
        """
        collectives.carried({"dense": dense}, {})
        received, _ = self._swap("row gradients", gradient[self.by_owner], self.counts)
        return sum_by_id(self.asked, torch.arange(len(received), device=dense.device), received)

    def _swap(self, name: str, rows: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Do `Collectives.all_to_all` for rows on any device."""
        sent = rows.to(self.owners.carrier(rows.device))
        received, received_counts = self.owners.all_to_all(name, sent, counts.cpu())
        return received.to(rows.device), received_counts
