"""All that the training loop knows of other ranks."""

from torch import Tensor


class Collectives:
    """One process on its own. Back ends override this for several."""

    rank = 0
    size = 1

    def sum(self, name: str, tensor: Tensor) -> None:
        """Replace `tensor` with its sum over ranks."""

    def gather(self, name: str, tensor: Tensor) -> Tensor:
        """The ranks' tensors, whose lengths may differ, joined in rank order."""
        return tensor


class HorovodCollectives(Collectives):
    """Every call is named, so that a stall's message says which one some rank never made."""

    def __init__(self) -> None:
        import horovod.torch as hvd

        hvd.init()
        self.hvd, self.rank, self.size = hvd, hvd.rank(), hvd.size()

    def sum(self, name: str, tensor: Tensor) -> None:
        self.hvd.allreduce_(tensor, name=name, op=self.hvd.Sum)

    def gather(self, name: str, tensor: Tensor) -> Tensor:
        return self.hvd.allgather(tensor, name=name)

    def close(self) -> None:
        self.hvd.shutdown()
