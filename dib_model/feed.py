"""Copies batches from the host to fixed addresses on a GPU, while it is busy with earlier steps."""

from collections.abc import Sequence
from itertools import accumulate, cycle

import torch
from torch import Tensor

DEPTH = 4  # steps that the host may run ahead
ALIGNMENT = 256


class Feed:
    """Holds `tensors` on a GPU, with the shapes and types of `like`, for `load` to refill.

    They share one buffer, so a step needs one transfer.
    """

    def __init__(self, like: Sequence[Tensor], device: torch.device) -> None:
        *starts, size = accumulate((t.nbytes + -t.nbytes % ALIGNMENT for t in like), initial=0)

        def views(buffer: Tensor) -> list[Tensor]:
            layout = zip(starts, like, strict=True)
            return [buffer[at : at + t.nbytes].view(t.dtype).view(t.shape) for at, t in layout]

        self.buffer = torch.empty(size, dtype=torch.uint8, device=device)
        self.tensors = views(self.buffer)
        self.stream = torch.cuda.Stream(device)
        pinned = [torch.zeros(size, dtype=torch.uint8, pin_memory=True) for _ in range(DEPTH)]
        self.slots = cycle(
            [(p, views(p), torch.empty_like(self.buffer), torch.cuda.Event()) for p in pinned]
        )
        self.stream.wait_stream(torch.cuda.current_stream())

    def load(self, values: Sequence[Tensor]) -> None:
        """Queue a copy of each of `values` into the first rows of the matching one of `tensors`.

        It blocks only if the host is `DEPTH` steps ahead of the GPU.
        """
        pinned, views, gpu_staging, slot_is_free = next(self.slots)
        slot_is_free.synchronize()
        for view, value in zip(views, values, strict=True):
            view[: len(value)] = value
        with torch.cuda.stream(self.stream):
            gpu_staging.copy_(pinned, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self.stream)
        self.buffer.copy_(gpu_staging)
        slot_is_free.record()
