"""Choose the device that a Spark task computes on."""

from pyspark import TaskContext

from pipelines.runtime.errors import DibError


def task_device(kind: str) -> str:
    """Return the torch device for this task, where `kind` is `cpu` or `cuda`.

    For `cuda` it is the GPU that Spark gave the task, or else the first. It is made torch's current
    device.
    """
    import torch

    if kind == "cpu":
        return kind
    if not torch.cuda.is_available():
        raise DibError(f"train.device is cuda, but torch {torch.__version__} finds no GPU here")
    task = TaskContext.get()
    assigned_gpu = task.resources().get("gpu") if task else None
    torch.cuda.set_device(number := int(assigned_gpu.addresses[0]) if assigned_gpu else 0)
    return f"cuda:{number}"
