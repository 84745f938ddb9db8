"""Folders in the warehouse that one run works in."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from pipelines.io.warehouse import Warehouse
from pipelines.runtime import storage
from pipelines.runtime.errors import DibError
from pipelines.runtime.session import is_one_process

EXPORTS, CHECKPOINTS = "_exports", "_checkpoints"
CACHE = "_log_index"  # for files that outlive a run, and are safe to delete


def folder_lock_name(*parts: str) -> str:
    """Return the name under which the warehouse's folder at `parts` is locked."""
    return "/".join(parts)


@contextmanager
def locked_folder(warehouse: Warehouse, *parts: str) -> Iterator[str]:
    """Lock a folder and yield its path, so that no other run uses or removes it meanwhile."""
    with warehouse.locks.hold(writes=[folder_lock_name(*parts)]):
        yield warehouse.path(*parts)


@contextmanager
def scratch_folder(warehouse: Warehouse) -> Iterator[str]:
    """Yield the path of a new, locked folder, which is removed however the block ends."""
    with locked_folder(warehouse, EXPORTS, uuid.uuid4().hex) as folder:
        try:
            yield folder
        finally:
            storage.remove(folder)


@contextmanager
def checkpoint_folder(warehouse: Warehouse, name: str) -> Iterator[str]:
    """Lock a folder that is removed only if the block succeeds, so that a rerun can resume."""
    with locked_folder(warehouse, CHECKPOINTS, name) as folder:
        yield folder
        storage.remove(folder)


def require_shared(warehouse: Warehouse) -> None:
    """Refuse a warehouse on the driver's own disk, where a cluster's executors cannot find it."""
    context = warehouse.spark.sparkContext
    if "://" in warehouse.root or is_one_process(str(context.master)):
        return
    with scratch_folder(warehouse) as folder:
        storage.write(f"{folder}/mark", b"")
        tasks = context.parallelize([folder] * context.defaultParallelism)
        if not all(tasks.map(os.path.exists).collect()):
            raise DibError(
                f"the executors cannot see {warehouse.root}; a bare path is on the driver's disk, "
                "so give a shared mount, or a URL such as s3a://bucket/dib"
            )
