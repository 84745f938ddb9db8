"""Training with `refit: all`: once validation has chosen the epochs, start again on every row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from dib_model.batch import Batch, Rows
from dib_model.collectives import Collectives
from dib_model.loop import Progress, fit
from dib_model.model import Model
from dib_model.settings import Settings
from dib_model.train_state import Checkpoints, Epoch


@dataclass(frozen=True)
class Chained:
    """A data set that reads several others, one after another."""

    parts: tuple[Rows, ...]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def batches(self, size: int, seed: int, epoch: int) -> Iterator[tuple[Batch, int]]:
        for part in self.parts:
            yield from part.batches(size, seed, epoch)


def trained(
    start: Callable[[Settings], Model],
    settings: Settings,
    training: Rows,
    validation: Rows,
    collectives: Collectives,
    report: Callable[[Progress], None] = lambda _: None,
    checkpoints: Callable[[str], Checkpoints] = lambda name: Checkpoints(),
) -> tuple[Model, list[Epoch]]:
    """Train a model, and return it with the history of its epochs.

    `start` makes an untrained model. With `refit: all`, a second model is then trained on the
    training and validation rows together, for the best number of epochs. The history and the
    calibration are still the first model's, which had not seen the validation rows.
    """
    starts_again = settings.refit == "all"
    model = start(replace(settings, refit=False) if starts_again else settings)
    history = fit(model, training, validation, collectives, report, checkpoints("first"))
    if starts_again:
        best_epochs = 1 + min(
            range(len(history)), key=lambda epoch: history[epoch].validation_logloss
        )
        calibration = model.calibration
        model = start(replace(settings, refit=False, epochs=best_epochs, patience=best_epochs))
        every_row = Chained((training, validation))
        fit(model, every_row, validation, collectives, report, checkpoints("again"))
        # This model has seen the validation rows, so calibrating on them is overconfident.
        model.calibration.copy_(calibration)
    return model, history
