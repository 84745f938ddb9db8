"""Fewer launches for work of a fixed shape: compilation and CUDA graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx


def compiled(function: Callable[..., Any], *examples: Tensor) -> Callable[..., Any]:
    """`function` with its kernels fused, for arguments like `examples`, on which it is run once.

    Tracing comes first because Dynamo follows neither `functools.cache` nor `autograd.grad`.
    """
    traced = make_fx(lambda *tensors: function(*tensors))(*examples)
    return torch.no_grad()(torch.compile(traced.forward, fullgraph=True, dynamic=False))


class Replayed:
    """Does `work` at each call: itself the first time, and from then on as a CUDA graph."""

    def __init__(self, work: Callable[[], Tensor]) -> None:
        self.work = work
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> Tensor:
        if self.graph is not None:
            self.graph.replay()
            return self.result.clone()
        first = self.work()
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as a reader's, may use CUDA meanwhile.
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            self.result: Tensor = self.work()
        self.graph = graph
        return first


def side_by_side(main: Callable[[], object], other: Callable[[], Tensor]) -> Tensor:
    """Queue two independent pieces of work to run at once. Returns the result of `other`."""
    current, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(current)
    with torch.cuda.stream(side):
        result = other()
    main()
    current.wait_stream(side)
    return result
