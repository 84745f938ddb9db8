"""A rank's shard of an export, as batches."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import groupby
from typing import Any

import numpy as np
import torch

from dib_model.batch import COLUMNS, Batch
from pipelines.runtime.errors import DibError
from pipelines.stages.train.petastorm_bridge import read_in_order
from pipelines.stages.train.shards import ShardSet, unpacked

PIECE_ROWS = 2**13  # a larger batch is put together from pieces, so that it can span chunks


class Shard:
    """Every rank draws the same shuffle of each chunk and keeps the rows that it holds. So all
    take the same number of steps, and the global batches are the same for any number of ranks."""

    def __init__(self, export: ShardSet, rank: int, slots: int) -> None:
        self.export, self.rank, self.slots = export, rank, slots

    def __len__(self) -> int:
        return self.export.rows

    def batches(self, size: int, seed: int, epoch: int) -> Iterator[tuple[Batch, int]]:
        parts = math.ceil(size / PIECE_ROWS)
        piece_rows = size // parts
        pieces = self._pieces(piece_rows, seed, epoch)
        if parts == 1:
            yield from pieces
            return
        count = sum(math.ceil(rows / piece_rows) for rows in self.export.chunks.values())
        steps = math.ceil(count / parts)
        for _, numbered in groupby(enumerate(pieces), lambda pair: pair[0] * steps // count):
            batches, sizes = zip(*(piece for _, piece in numbered), strict=True)
            yield Batch.joined(batches), sum(sizes)

    def _pieces(self, size: int, seed: int, epoch: int) -> Iterator[tuple[Batch, int]]:
        """Cut each chunk into equal batches of at most `size` rows over all ranks."""
        export, rng = self.export, np.random.default_rng([seed, epoch])
        chunks = rng.permutation(sorted(export.chunks)).tolist()
        held = {chunk: export.rows_of(chunk, self.rank) for chunk in chunks}
        files = [export.file(chunk, self.rank) for chunk in chunks if len(held[chunk])]
        with read_in_order(files) if files else nullcontext(iter([])) as reader:
            for chunk in chunks:
                rows = self._as_batch(next(reader, None) if len(held[chunk]) else None)
                if len(rows) != len(held[chunk]):
                    raise DibError(
                        f"{export.file(chunk, self.rank)}: {len(held[chunk])} rows were written "
                        f"and {len(rows)} were read"
                    )
                total = export.chunks[chunk]
                step_of_row = rng.permutation(total) * math.ceil(total / size) // total
                global_rows = np.bincount(step_of_row)
                own = step_of_row[held[chunk]]
                ends = np.bincount(own, minlength=len(global_rows)).cumsum()
                steps = np.split(np.argsort(own, kind="stable"), ends[:-1])
                for step, count in zip(steps, global_rows.tolist(), strict=True):
                    yield rows[torch.from_numpy(step)], count

    def _as_batch(self, group: Any) -> Batch:
        columns = group._asdict() if group else defaultdict(list)
        ids = unpacked(columns["ids"], self.slots)
        others = (torch.from_numpy(np.array(columns[n], kind)) for n, kind in COLUMNS.items())
        return Batch(torch.from_numpy(ids), *others)
