"""Two ranks against one, on a core each and the same global batches, from Parquet."""

import statistics
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from benchmarks.shards import EPOCH_ROWS, Pass, one_pass, write_export
from benchmarks.wide_table import scratch_warehouse
from benchmarks.workload import shape
from dib_model.collectives import Collectives
from dib_model.model import Model
from dib_model.step import Stepper
from pipelines.stages.train.launcher import Send, run_ranks
from pipelines.stages.train.shards import ShardSet

# `apart` exchanges nothing, and so shows what the machine's two cores allow.
WAYS = ("alone", "apart", "together", "sharded")


class Counted(Collectives):
    """Adds up the bytes that a rank hands over."""

    def __init__(self, inner: Collectives) -> None:
        self.inner, self.rank, self.size, self.sent = inner, inner.rank, inner.size, 0

    def exchange(self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]) -> list[Tensor]:
        self.sent += sum(tensor.nbytes for tensor in (*sums.values(), *gathers.values()))
        return self.inner.exchange(sums, gathers)

    def all_to_all(self, name: str, rows: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        self.sent += rows.nbytes
        return self.inner.all_to_all(name, rows, counts)


def measure(fields: int, batch: int, steps: int, rounds: int) -> dict[str, float]:
    with scratch_warehouse() as warehouse:
        layout, rows = shape(fields, 64)[1], steps * batch
        one, two = (write_export(warehouse.path(str(n)), layout, rows, n) for n in (1, 2))
        work = partial(take_turns, fields, batch, rounds, one, two)
        passes, sent = run_ranks(warehouse.spark, 2, work, lambda _: None)[0]
    rates = {way: rows / statistics.median(p.seconds for p in passes[way]) for way in WAYS}
    return {
        **{f"{way}_rows_per_s": rate for way, rate in rates.items()},
        **{f"{way}_mb_a_step": count / (rounds * steps * 1e6) for way, count in sent.items()},
        "share_waited_for_data": statistics.median(
            p.waited / p.seconds for p in passes["together"]
        ),
        **{f"{way}_ratio": rates[way] / rates["alone"] for way in ("apart", "sharded")},
        "ratio": rates["together"] / rates["alone"],
    }


def take_turns(
    fields: int, batch: int, rounds: int, one: ShardSet, two: ShardSet, ranks: Collectives, _: Send
) -> tuple[dict[str, list[Pass]], dict[str, int]]:
    torch.set_num_threads(1)
    counted = {way: Counted(ranks) for way in ("together", "sharded")}
    steppers = {
        way: Stepper(
            Model(*shape(fields, 64), owners=counted[way] if way == "sharded" else None),
            counted.get(way, Collectives()),
            EPOCH_ROWS,
        )
        for way in WAYS
    }
    passes: dict[str, list[Pass]] = {way: [] for way in WAYS}
    for way in WAYS * rounds:
        ranks.exchange({"start": torch.zeros(1)}, {})
        if way != "alone" or ranks.rank == 0:
            export = one if way == "alone" else two
            passes[way].append(one_pass(steppers[way], export, ranks.rank, batch))
    return passes, {way: counter.sent for way, counter in counted.items()}
