"""Training's checkpoints, in a folder: a file for each shard, and one that names the latest."""

import json
import time

import torch

from dib_model.collectives import Collectives
from dib_model.embedding import Shards
from dib_model.train_state import Checkpoints
from pipelines.runtime import storage


class StoredCheckpoints(Checkpoints):
    def __init__(self, folder: str, seconds: float, owners: Collectives) -> None:
        """One is due after each `seconds` of training. Each of `owners` saves its shard."""
        self.folder, self.seconds, self.owners = folder, seconds, owners
        self.last, self.number = time.monotonic(), 0

    def load(self) -> Shards[bytes] | None:
        if not storage.exists(latest := f"{self.folder}/latest.json"):
            return None
        self.number, count = json.loads(storage.read(latest))
        return Shards(count, lambda shard: storage.read(self._file(shard)))

    def is_due(self) -> bool:
        is_due = time.monotonic() - self.last >= self.seconds
        return self._any("checkpoint due", is_due)

    def save(self, content: bytes) -> None:
        self.number += 1
        storage.write(self._file(self.owners.rank), content)
        self._any("checkpoint written", True)
        if self.owners.rank == 0:
            latest = json.dumps([self.number, self.owners.size])
            storage.write(f"{self.folder}/latest.json", latest.encode())
            for name in storage.names(self.folder):
                if not name.startswith(("latest", f"{self.number}-")):
                    storage.remove(f"{self.folder}/{name}")
        self.last = time.monotonic()

    def _any(self, name: str, own: bool) -> bool:
        self.owners.exchange({name: (votes := torch.tensor([float(own)]))}, {})
        return bool(votes)

    def _file(self, shard: int) -> str:
        return f"{self.folder}/{self.number}-{shard}.safetensors"
