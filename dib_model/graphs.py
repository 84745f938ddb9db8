"""Compilation and CUDA graphs, which cut the kernel launches for work of a fixed shape."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx


def compiled(function: Callable[..., Any], *examples: Tensor) -> Callable[..., Any]:
    """Compile `function` into fused kernels for arguments like `examples`, running it once on them.

    Tracing comes first because Dynamo follows neither `functools.cache` nor `autograd.grad`.
    """
    traced = make_fx(lambda *tensors: function(*tensors))(*examples)
    return torch.no_grad()(torch.compile(traced.forward, fullgraph=True, dynamic=False))


class Replayed:
    """A callable that runs `work` directly the first time, and replays it as a CUDA graph after."""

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
    """Run two independent functions at once, on two CUDA streams. Return the result of `other`."""
    current, second_stream = torch.cuda.current_stream(), torch.cuda.Stream()
    second_stream.wait_stream(current)
    with torch.cuda.stream(second_stream):
        result = other()
    main()
    current.wait_stream(second_stream)
    return result
