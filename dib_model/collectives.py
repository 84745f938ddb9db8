"""All that the training loop knows of other ranks."""

import time
from collections.abc import Mapping

from torch import Tensor

POLL_SECONDS = 1e-4


class Collectives:
    """One process on its own. Back ends override this for several."""

    rank = 0
    size = 1

    def exchange(self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]) -> list[Tensor]:
        """Sum each of `sums` over the ranks, in place, and return each of `gathers` joined in rank
        order; their lengths may differ. The names appear in a stall's message."""
        return list(gathers.values())

    def through_host(
        self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]
    ) -> list[Tensor]:
        """`exchange`, which takes CPU tensors only, for tensors on any device."""
        on_host = {name: t.cpu() for name, t in sums.items()}
        joined = self.exchange(on_host, {name: t.cpu() for name, t in gathers.items()})
        for name, t in sums.items():
            t.copy_(on_host[name])
        return [whole.to(t.device) for whole, t in zip(joined, gathers.values(), strict=True)]


class HorovodCollectives(Collectives):
    def __init__(self) -> None:
        import horovod.torch as hvd

        hvd.init()
        self.hvd, self.rank, self.size = hvd, hvd.rank(), hvd.size()

    def exchange(self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]) -> list[Tensor]:
        hvd = self.hvd
        handles = [hvd.allreduce_async_(t, name=name, op=hvd.Sum) for name, t in sums.items()]
        handles += [hvd.allgather_async(t, name=name) for name, t in gathers.items()]
        # Horovod's own wait spins, taking the core from the thread that it waits for.
        while not all(map(hvd.poll, handles)):
            time.sleep(POLL_SECONDS)
        return [hvd.synchronize(handle) for handle in handles][len(sums) :]

    def close(self) -> None:
        self.hvd.shutdown()
