"""Store training's checkpoints in a folder.

A checkpoint has a file for each shard of the embedding table, and `latest.json` names the latest
complete one.
"""

import json
import time

import torch

from dib_model.collectives import Collectives
from dib_model.embedding import Shards
from dib_model.train_state import Checkpoints
from pipelines.runtime import storage


class StoredCheckpoints(Checkpoints):
    def __init__(self, folder: str, seconds: float, owners: Collectives) -> None:
        """Make a checkpoint due after every `seconds` of training.

        `owners` are the ranks that hold the embedding table. Each of them saves its own shard.
        """
        self.folder, self.seconds, self.owners = folder, seconds, owners
        self.last, self.number = time.monotonic(), 0

    def load(self) -> Shards[bytes] | None:
        """Return the shards of the latest checkpoint, or None if there is none."""
        if not storage.exists(latest := f"{self.folder}/latest.json"):
            return None
        self.number, count = json.loads(storage.read(latest))
        return Shards(count, lambda shard: storage.read(self._file(shard)))

    def is_due(self) -> bool:
        """Return whether a checkpoint is due on any owner, so that all save at the same step."""
        is_due = time.monotonic() - self.last >= self.seconds
        return self._any("checkpoint due", is_due)

    def save(self, content: bytes) -> None:
        """Write this rank's shard of a new checkpoint.

        Once every owner has written, rank 0 marks it as the latest and removes the older ones.
        """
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

    def _any(self, name: str, vote: bool) -> bool:
        """Wait for every owner to call this, and return whether any of them voted true."""
        self.owners.exchange({name: (votes := torch.tensor([float(vote)]))}, {})
        return bool(votes)

    def _file(self, shard: int) -> str:
        return f"{self.folder}/{self.number}-{shard}.safetensors"
