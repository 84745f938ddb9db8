"""The device that a Spark task computes on."""

from pyspark import TaskContext

from pipelines.runtime.errors import DibError


def task_device(kind: str) -> str:
    """For `cuda`, the GPU that Spark gave the task, or else the first. It is made current."""
    import torch

    if kind == "cpu":
        return kind
    if not torch.cuda.is_available():
        raise DibError(f"train.device is cuda, but torch {torch.__version__} finds no GPU here")
    task = TaskContext.get()
    given = task.resources().get("gpu") if task else None
    torch.cuda.set_device(number := int(given.addresses[0]) if given else 0)
    return f"cuda:{number}"
