"""Folders in the warehouse that one run works in."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from pipelines.io.warehouse import Warehouse
from pipelines.runtime import storage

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
