"""The training state, which is saved as bytes so that a resumed run reaches the same result."""

import json
import math
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from dib_model.averaging import Average
from dib_model.batch import Batch
from dib_model.embedding import Shards
from dib_model.step import Stepper
from dib_model.validation import Validation

MIN_GAIN = 1e-4  # an epoch that lowers the log loss by a smaller share counts against `patience`


@dataclass(frozen=True)
class Epoch:
    """The training losses and validation metrics of one finished epoch."""

    rows: int
    terms: dict[str, float]  # each loss term's mean over the steps that took it, if any did
    validation_logloss: float
    validation_auc: float | None


class Checkpoints:
    """A store for the training state. This base class keeps nothing.

    Every rank loads the state, and each rank that owns a shard of the table saves one part. A saved
    state can be loaded under any number of ranks.
    """

    def load(self) -> Shards[bytes] | None:
        """Return the latest saved state, or None if there is none."""
        return None

    def is_due(self) -> bool:
        return False

    def save(self, content: bytes) -> None:
        raise NotImplementedError


class TrainState:
    """Everything that training changes: weights, optimisers, progress and the best epoch so far."""

    def __init__(self, stepper: Stepper, average: Average) -> None:
        self.stepper, self.average = stepper, average
        self.history: list[Epoch] = []
        self.stalled = 0  # epochs since the last gain
        self.best: dict[str, Tensor] = {}  # the best epoch's weights, on the host
        self.calibration = torch.tensor([1.0, 0.0], dtype=torch.float64)  # the best epoch's
        # These count and sum over the epoch that is under way.
        self.steps = self.rows = 0
        self.light_rows = 0  # the rows of the steps that took the light terms
        self.sums = torch.zeros_like(stepper.terms, dtype=torch.float64)

    @property
    def best_logloss(self) -> float:
        return min((epoch.validation_logloss for epoch in self.history), default=math.inf)

    def step(self, batch: Batch, global_rows: int) -> None:
        """Train on one batch, and add its rows and losses to the epoch's totals."""
        self.steps += 1
        self.rows += global_rows
        self.light_rows += 0 if self.stepper.served_only else global_rows
        self.sums += self.stepper.step(batch, global_rows)

    def end_epoch(self, rows: int, result: Validation) -> None:
        """Add the epoch to `history`, keep its weights if they are the best, and reset the
        totals."""
        best = self.best_logloss
        self.stalled = 0 if result.logloss < best * (1 - MIN_GAIN) else self.stalled + 1
        if result.logloss < best:
            self.calibration = result.calibration
            self.best.clear()  # first, or the table would be held a fourth time
            for name, tensor in self.average.model.state_dict().items():
                self.best[name] = tensor.to("cpu", copy=True)
        self.history.append(self.finished_epoch(rows, result))
        self.steps = self.rows = self.light_rows = 0
        self.sums.zero_()

    def finished_epoch(self, rows: int, result: Validation) -> Epoch:
        """Return the record of the pass that has just ended."""
        # The served term comes first and the norm last. Every step takes those two.
        counts = [self.rows, *[self.light_rows] * (len(self.sums) - 2), self.rows]
        terms = zip(self.stepper.weights, self.sums.tolist(), counts, strict=True)
        means = {name: term_sum / count for name, term_sum, count in terms if count}
        return Epoch(rows, means, result.logloss, result.auc)

    def dumps(self) -> bytes:
        """Return the state as safetensors bytes, with this rank's shard of the table."""
        from safetensors.torch import save

        counts = [getattr(owner, name) for owner, name in self._counters()]
        progress_json = json.dumps([counts, list(map(asdict, self.history))]).encode()
        parts = self._in_place() | {
            "best": self.best,
            "facts": {"json": torch.frombuffer(bytearray(progress_json), dtype=torch.uint8)},
        }
        parts |= {f"adam {n}": s for n, s in self.stepper.dense.state_dict()["state"].items()}
        return save({f"{p}/{name}": t for p, part in parts.items() for name, t in part.items()})

    def restore(self, saved: Shards[bytes]) -> None:
        """Load in place what `dumps` saved, even if a different number of ranks saved it."""
        from dib_model.checkpoint import TABLE, merge_shards

        def is_by_row(key: str) -> bool:
            return key.startswith("adagrad/") or key.endswith(f"/{TABLE}")

        parts: dict[str, dict[str, Tensor]] = {"best": {}}
        for key, tensor in merge_shards(
            saved, self.stepper.model.table.own_rows(), is_by_row
        ).items():
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = tensor
        for part, tensors in self._in_place().items():
            for name, tensor in tensors.items():
                tensor.copy_(parts[part][name])
        adam = {int(p.split()[1]): state for p, state in parts.items() if p.startswith("adam ")}
        self.stepper.dense.load_state_dict(self.stepper.dense.state_dict() | {"state": adam})
        counts, history = json.loads(parts["facts"]["json"].numpy().tobytes())
        for (owner, name), count in zip(self._counters(), counts, strict=True):
            setattr(owner, name, count)
        self.best, self.history = parts["best"], [Epoch(**epoch) for epoch in history]

    def _counters(self) -> list[tuple[object, str]]:
        """Return the object and attribute name of each whole-number counter that is saved."""
        return [
            *((self, name) for name in ("steps", "rows", "light_rows", "stalled")),
            *((self.stepper, name) for name in ("steps_done", "rows_done")),
            (self.average, "rows_seen"),
        ]

    def _in_place(self) -> dict[str, dict[str, Tensor]]:
        """Return, by group and name, the live tensors that `restore` overwrites in place."""
        sparse = self.stepper.sparse
        return {
            "model": self.stepper.model.state_dict(),
            "average": self.average.model.state_dict(),
            "adagrad": {"squares": sparse.squares, "paid_until": sparse.paid_until},
            "course": {"sums": self.sums, "calibration": self.calibration},
        }
