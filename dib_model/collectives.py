"""All that the training loop knows of other ranks."""

import time
from collections.abc import Mapping
from datetime import timedelta
from typing import cast

import torch
from torch import Tensor, distributed

POLL_SECONDS = 1e-4
HOST = torch.device("cpu")


class Collectives:
    """One process on its own. Back ends override this for several."""

    backend = "none"
    rank = 0
    size = 1

    def exchange(self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]) -> list[Tensor]:
        """Sum each of `sums` over the ranks, in place, and return each of `gathers` joined in rank
        order; their lengths may differ. The names appear in a stall's message.

        An empty exchange waits for nobody, so one rank may make it alone, as a sign of life."""
        return list(gathers.values())

    def all_to_all(self, name: str, rows: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Send the next `counts[r]` of `rows` to each rank r. Returns the rows that were sent
        here, in rank order, and how many came from each."""
        return rows, counts

    def carrier(self, device: torch.device) -> torch.device:
        """Where tensors from `device` must be put to travel. All ranks must ask together.

        A lone process leaves them where they are, since a CUDA graph cannot copy to the host."""
        return device

    def carried(self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]) -> list[Tensor]:
        """`exchange` for tensors on any device."""
        moved, parts = (
            {name: t.to(self.carrier(t.device)) for name, t in tensors.items()}
            for tensors in (sums, gathers)
        )
        joined = self.exchange(moved, parts)
        for name, t in sums.items():
            t.copy_(moved[name])
        return [whole.to(t.device) for whole, t in zip(joined, gathers.values(), strict=True)]

    def close(self) -> None:
        """Call this once no rank has an exchange under way."""

    def __deepcopy__(self, _: object) -> Collectives:
        return self  # a copy of a sharded model talks to the same ranks


class HorovodCollectives(Collectives):
    backend = "horovod"

    def __init__(self) -> None:
        import horovod.torch as hvd

        hvd.init()
        self.hvd, self.rank, self.size = hvd, hvd.rank(), hvd.size()

    def carrier(self, device: torch.device) -> torch.device:
        return HOST

    def exchange(self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]) -> list[Tensor]:
        hvd = self.hvd
        handles = [hvd.allreduce_async_(t, name=name, op=hvd.Sum) for name, t in sums.items()]
        handles += [hvd.allgather_async(t.contiguous(), name=name) for name, t in gathers.items()]
        return self._results(handles)[len(sums) :]

    def all_to_all(self, name: str, rows: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        return self._results([self.hvd.alltoall_async(rows, counts.int(), name=name)])[0]

    def _results(self, handles: list[int]) -> list:
        # Horovod's own wait spins, taking the core from the thread that it waits for.
        while not all(map(self.hvd.poll, handles)):
            time.sleep(POLL_SECONDS)
        return [self.hvd.synchronize(handle) for handle in handles]

    def close(self) -> None:
        self.hvd.shutdown()


class TorchCollectives(Collectives):
    """torch.distributed: NCCL for a GPU's tensors if each rank has its own GPU, and else Gloo.

    An exchange is two rounds, however many tensors it has: the sums beside the gathers' lengths,
    and then all the gathers as one message."""

    backend = "torch"

    def __init__(self, store: distributed.Store, rank: int, size: int, timeout: timedelta) -> None:
        distributed.init_process_group(
            "gloo", store=store, rank=rank, world_size=size, timeout=timeout
        )
        self.store, self.rank, self.size, self.timeout = store, rank, size, timeout
        self.has_met_on_gpus = False
        self.nccl: distributed.ProcessGroup | None = None

    def carrier(self, device: torch.device) -> torch.device:
        if device.type == "cuda" and not self.has_met_on_gpus:
            self.has_met_on_gpus = True
            own = torch.tensor([distributed.is_nccl_available(), *identity(device)])
            found = torch.stack(self.from_each(own))
            # NCCL refuses ranks that share a GPU.
            if found[:, 0].all() and len(found.unique(dim=0)) == self.size:
                group = distributed.new_group(backend="nccl", timeout=self.timeout)
                self.nccl = cast("distributed.ProcessGroup", group)  # every rank is a member
        return HOST if self.nccl is None else device

    def exchange(self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]) -> list[Tensor]:
        summing = [
            distributed.all_reduce(t, group=self._group(t), async_op=True) for t in sums.values()
        ]
        joined = self.joined(list(gathers.values())) if gathers else []
        for work in summing:
            work.wait()
        arrive(*sums.values(), *joined)
        return joined

    def all_to_all(self, name: str, rows: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        distributed.all_to_all_single(theirs := torch.empty_like(counts), counts)
        received = rows.new_empty(int(theirs.sum()), *rows.shape[1:])
        splits = theirs.tolist(), counts.tolist()
        distributed.all_to_all_single(received, rows, *splits, group=self._group(rows))
        arrive(received)
        return received, theirs

    def joined(self, tensors: list[Tensor]) -> list[Tensor]:
        own = [as_bytes(t) for t in tensors]
        lengths = self.from_each(torch.tensor([len(part) for part in own]))
        longest = max(int(of_rank.sum()) for of_rank in lengths)
        padding = own[0].new_zeros(longest - sum(map(len, own)))
        parts = [
            message[: of_rank.sum()].split(of_rank.tolist())
            for message, of_rank in zip(
                self.from_each(torch.cat([*own, padding])), lengths, strict=True
            )
        ]
        return [
            torch.cat(by_rank).view(t.dtype).view(-1, *t.shape[1:])
            for t, *by_rank in zip(tensors, *parts, strict=True)
        ]

    def from_each(self, own: Tensor) -> list[Tensor]:
        """Every rank's tensor. They must be of one shape."""
        received = [torch.empty_like(own) for _ in range(self.size)]
        distributed.all_gather(received, own, group=self._group(own))
        return received

    def close(self) -> None:
        distributed.destroy_process_group()

    def _group(self, tensor: Tensor) -> distributed.ProcessGroup | None:
        return self.nccl if tensor.is_cuda else None


def identity(gpu: torch.device) -> list[int]:
    """Bytes that tell it from every other GPU, on any host."""
    return list(str(torch.cuda.get_device_properties(gpu).uuid).encode())


def arrive(*tensors: Tensor) -> None:
    """NCCL only queues its work. A rank that waits elsewhere would seem to be the stalled one."""
    for device in {t.device for t in tensors if t.is_cuda}:
        torch.cuda.current_stream(device).synchronize()


def as_bytes(tensor: Tensor) -> Tensor:
    # `contiguous` leaves a lone element's stride as it is, which `view` would refuse.
    return tensor.clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)
