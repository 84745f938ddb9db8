"""A prior that neighbouring bins of a numeric field are alike.

Each bin has an embedding of its own, and alone it sees too few clicks to learn much. So the
gradients of a field's bins are multiplied by a covariance K = OWN_VARIANCE · I + C Cᵀ, where the
columns of C are smooth curves over the bins. Together with the decay in `RowAdagrad`, that finds
the best embeddings under a normal prior of that covariance. Scoring still looks up one row for each
field.
"""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dib_model.batch import RESERVED_ROWS
from dib_model.embedding import EmbeddingTable

OWN_VARIANCE = 0.1  # the variance that a bin shares with no other. A category's is 1
CURVE_SPREADS = (0.5, 0.9, 0.4, 0.25, 0.15)  # amplitudes of cosines with 0, 1, 2, ... half waves


def smooth_curves(bins: int) -> Tensor:
    """Return C [bins, curves]: cosines over the bins, scaled by `CURVE_SPREADS`."""
    angles = torch.pi * (torch.arange(bins) + 0.5) / bins
    return torch.outer(angles, torch.arange(len(CURVE_SPREADS))).cos() * torch.tensor(CURVE_SPREADS)


class OrderedBins:
    """Smooths the gradients of each numeric field over its neighbouring bins.

    The bins lie in a grid of [fields, bins of the longest field], whose cells `cell_of_row` numbers
    from 1. No shape depends on a batch's values, as a CUDA graph requires.
    """

    def __init__(self, table: EmbeddingTable) -> None:
        layout, self.owners, device = table.layout, table.owners, table.weight.device
        bins = [
            torch.arange(layout.offsets[field] + RESERVED_ROWS, layout.offsets[field + 1])
            for field in layout.numeric
        ]
        curves = [smooth_curves(len(rows)) for rows in bins]
        self.curves = pad_sequence(curves, batch_first=True).to(table.weight)
        grid = pad_sequence(bins, batch_first=True, padding_value=-1).flatten().to(device)
        self.own_cells = ((grid >= 0) & (grid % self.owners.size == self.owners.rank)).nonzero()[
            :, 0
        ]
        self.own_rows = grid[self.own_cells] // self.owners.size
        self.cell_of_row = torch.zeros(len(table.weight), dtype=torch.int32, device=device)
        self.cell_of_row[self.own_rows] = self.own_cells.int() + 1

    def split(self, touched: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Separate the bins' gradients from those of the other `touched` rows, and smooth them.

        Return `gradient` with the bins' rows zeroed, and the smoothed gradient of every bin that
        this rank holds, in the order of `own_rows`.
        """
        cell, shape = self.cell_of_row[touched], self.curves.shape[:2]
        # Every row that is not a bin goes to cell 0, which is dropped.
        grid = gradient.new_zeros(1 + shape.numel(), gradient.shape[1])
        grid = grid.index_put_((cell,), gradient)[1:].unflatten(0, shape)
        self.owners.carried({"bins": grid}, {})
        smoothed = OWN_VARIANCE * grid + self.curves @ (self.curves.mT @ grid)
        return gradient * (cell == 0)[:, None], smoothed.flatten(0, 1)[self.own_cells]
