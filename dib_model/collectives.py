"""Communication between ranks, which is all that the training loop knows of the other ranks."""

import time
from collections.abc import Mapping
from datetime import timedelta
from typing import cast

import torch
from torch import Tensor, distributed

POLL_SECONDS = 1e-4
HOST = torch.device("cpu")


class Collectives:
    """The collective operations, for one process on its own. Subclasses connect several ranks."""

    backend = "none"
    rank = 0
    size = 1

    def exchange(self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]) -> list[Tensor]:
        """Sum each of `sums` over the ranks in place, and return each of `gathers` concatenated in
        rank order.

        A gathered tensor's length may differ between ranks. The names appear in the message about a
        stalled rank. An empty exchange waits for nobody, so one rank may make it alone, to show
        that it is making progress.
        """
        return list(gathers.values())

    def all_to_all(self, name: str, rows: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Send the next `counts[r]` of `rows` to each rank r.

        Return the rows that were sent here, in rank order, and how many came from each rank.
        """
        return rows, counts

    def carrier(self, device: torch.device) -> torch.device:
        """Return the device to which tensors on `device` must be moved before they are exchanged.

        All ranks must call this together. A lone process leaves tensors where they are, since a
        CUDA graph cannot copy to the host.
        """
        return device

    def carried(self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]) -> list[Tensor]:
        """Do `exchange` for tensors on any device, moving them to the `carrier` device and back."""
        moved, parts = (
            {name: t.to(self.carrier(t.device)) for name, t in tensors.items()}
            for tensors in (sums, gathers)
        )
        joined = self.exchange(moved, parts)
        for name, t in sums.items():
            t.copy_(moved[name])
        return [gathered.to(t.device) for gathered, t in zip(joined, gathers.values(), strict=True)]

    def close(self) -> None:
        """Disconnect from the other ranks. Call this only once no rank has an exchange under
        way."""

    def __deepcopy__(self, _: object) -> Collectives:
        return self  # a copy of a sharded model talks to the same ranks


class HorovodCollectives(Collectives):
    """Collective operations through Horovod, on tensors in host memory."""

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
        """Wait for Horovod's asynchronous operations, and return their results in order."""
        # Horovod's own wait spins, taking the core from the thread that it waits for.
        while not all(map(self.hvd.poll, handles)):
            time.sleep(POLL_SECONDS)
        return [self.hvd.synchronize(handle) for handle in handles]

    def close(self) -> None:
        self.hvd.shutdown()


class TorchCollectives(Collectives):
    """Collective operations through torch.distributed.

    Tensors on a GPU use NCCL if each rank has its own GPU, and everything else uses Gloo. An
    exchange takes two rounds, however many tensors it has: first the sums and the gathers' lengths,
    and then all the gathers as one message.
    """

    backend = "torch"

    def __init__(self, store: distributed.Store, rank: int, size: int, timeout: timedelta) -> None:
        distributed.init_process_group(
            "gloo", store=store, rank=rank, world_size=size, timeout=timeout
        )
        self.store, self.rank, self.size, self.timeout = store, rank, size, timeout
        self.has_met_on_gpus = False
        self.nccl: distributed.ProcessGroup | None = None

    def carrier(self, device: torch.device) -> torch.device:
        """Return `device` if NCCL is in use, and otherwise the host.

        The first call with a GPU compares all ranks' GPUs, and starts NCCL if they allow it.
        """
        if device.type == "cuda" and not self.has_met_on_gpus:
            self.has_met_on_gpus = True
            local_gpu = torch.tensor([distributed.is_nccl_available(), *identity(device)])
            gpus = torch.stack(self.gather_from_ranks(local_gpu))
            # NCCL refuses ranks that share a GPU.
            if gpus[:, 0].all() and len(gpus.unique(dim=0)) == self.size:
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
        wait_for_gpus(*sums.values(), *joined)
        return joined

    def all_to_all(self, name: str, rows: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        distributed.all_to_all_single(received_counts := torch.empty_like(counts), counts)
        received = rows.new_empty(int(received_counts.sum()), *rows.shape[1:])
        splits = received_counts.tolist(), counts.tolist()
        distributed.all_to_all_single(received, rows, *splits, group=self._group(rows))
        wait_for_gpus(received)
        return received, received_counts

    def joined(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return each tensor concatenated over all ranks. Its length may differ between ranks.

        The tensors travel together as one message of bytes, padded to the longest rank's.
        """
        local_bytes = [as_bytes(t) for t in tensors]
        lengths = self.gather_from_ranks(torch.tensor([len(part) for part in local_bytes]))
        longest = max(int(rank_lengths.sum()) for rank_lengths in lengths)
        padding = local_bytes[0].new_zeros(longest - sum(map(len, local_bytes)))
        parts = [
            message[: rank_lengths.sum()].split(rank_lengths.tolist())
            for message, rank_lengths in zip(
                self.gather_from_ranks(torch.cat([*local_bytes, padding])), lengths, strict=True
            )
        ]
        return [
            torch.cat(by_rank).view(t.dtype).view(-1, *t.shape[1:])
            for t, *by_rank in zip(tensors, *parts, strict=True)
        ]

    def gather_from_ranks(self, tensor: Tensor) -> list[Tensor]:
        """Gather `tensor` from every rank, in rank order. It must have the same shape on all."""
        received = [torch.empty_like(tensor) for _ in range(self.size)]
        distributed.all_gather(received, tensor, group=self._group(tensor))
        return received

    def close(self) -> None:
        distributed.destroy_process_group()

    def _group(self, tensor: Tensor) -> distributed.ProcessGroup | None:
        return self.nccl if tensor.is_cuda else None


def identity(gpu: torch.device) -> list[int]:
    """Return the bytes of the GPU's UUID, which tell it from every other GPU on any host."""
    return list(str(torch.cuda.get_device_properties(gpu).uuid).encode())


def wait_for_gpus(*tensors: Tensor) -> None:
    """Wait until the GPUs that hold these tensors have finished their queued work.

    NCCL only queues its work, and a rank that waited for it later, outside the exchange, would seem
    to be the stalled one.
    """
    for device in {t.device for t in tensors if t.is_cuda}:
        torch.cuda.current_stream(device).synchronize()


def as_bytes(tensor: Tensor) -> Tensor:
    """Return a flat uint8 copy of the tensor's memory."""
    # `contiguous` leaves a lone element's stride as it is, which `view` would refuse.
    return tensor.clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)
