"""Read a rank's shard of the encoded rows as batches."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import torch

from dib_model.batch import BY_HEAD, COLUMNS, Batch
from pipelines.runtime.errors import DibError
from pipelines.stages.train.petastorm_bridge import read_in_order
from pipelines.stages.train.shards import ShardSet, head_columns, unpacked

PIECE_ROWS = 2**13  # a larger batch is put together from pieces, so that it can span chunks


class Shard:
    """One rank's part of a `ShardSet`. Its length is the number of rows of all ranks.

    Every rank draws the same shuffle of each chunk and keeps the rows that it holds. So all take
    the same number of steps, and the global batches are the same for any number of ranks.
    """

    def __init__(self, shard_set: ShardSet, rank: int, slots: int) -> None:
        self.shard_set, self.rank, self.slots = shard_set, rank, slots

    def __len__(self) -> int:
        return self.shard_set.rows

    def batches(self, size: int, seed: int, epoch: int) -> Iterator[tuple[Batch, int]]:
        """Yield this rank's part of each global batch, with the global batch's number of rows.

        A global batch has at most `size` rows. `seed` and `epoch` decide the shuffle.
        """
        pieces_per_batch = math.ceil(size / PIECE_ROWS)
        piece_rows = size // pieces_per_batch
        pieces = self._pieces(piece_rows, seed, epoch)
        if pieces_per_batch == 1:
            yield from pieces
            return
        piece_count = sum(math.ceil(rows / piece_rows) for rows in self.shard_set.chunks.values())
        steps = math.ceil(piece_count / pieces_per_batch)
        for _, numbered in groupby(enumerate(pieces), lambda pair: pair[0] * steps // piece_count):
            batches, sizes = zip(*(piece for _, piece in numbered), strict=True)
            yield Batch.joined(batches), sum(sizes)

    def _pieces(self, size: int, seed: int, epoch: int) -> Iterator[tuple[Batch, int]]:
        """Shuffle each chunk, and cut it into equal pieces of at most `size` rows over all ranks.

        Yield this rank's rows of each piece, with the piece's number of rows. Refuse a file that
        gives another number of rows than was written.
        """
        shards, rng = self.shard_set, np.random.default_rng([seed, epoch])
        chunks = rng.permutation(sorted(shards.chunks)).tolist()
        with read_in_order(list(map(shards.file, chunks)), self.rank, shards.ranks) as reader:
            for chunk in chunks:
                rank_rows = shards.rows_of(chunk, self.rank)
                rows = self._as_batch(next(reader, None) if len(rank_rows) else None)
                if len(rows) != len(rank_rows):
                    raise DibError(
                        f"{shards.file(chunk)}: {len(rank_rows)} rows were written and "
                        f"{len(rows)} were read, for rank {self.rank}"
                    )
                total = shards.chunks[chunk]
                step_of_row = rng.permutation(total) * math.ceil(total / size) // total
                global_rows = np.bincount(step_of_row)
                step_of_rank_row = step_of_row[rank_rows]
                ends = np.bincount(step_of_rank_row, minlength=len(global_rows)).cumsum()
                steps = np.split(np.argsort(step_of_rank_row, kind="stable"), ends[:-1])
                for step, count in zip(steps, global_rows.tolist(), strict=True):
                    yield rows[torch.from_numpy(step)], count

    def _as_batch(self, group: Any) -> Batch:
        """Convert a row group from Petastorm to a `Batch`. None gives an empty batch."""
        columns = group._asdict() if group else defaultdict(list)
        ids = unpacked(columns["ids"], self.slots)
        others = (torch.from_numpy(np.array(columns[n], kind)) for n, kind in COLUMNS.items())
        heads = self.shard_set.heads
        by_head = np.array([columns[name] for name in head_columns(heads)], np.float32)
        by_head = by_head.reshape(len(BY_HEAD), heads, len(ids))
        return Batch(torch.from_numpy(ids), *others, *torch.from_numpy(by_head).mT)
