"""A moving average of the weights, which is validated and saved: it has less of SGD's noise."""

import copy
import math

from dib_model.model import Model

UPDATES_PER_EPOCH = 30  # an update reads the whole table, so it is not done at every step
REFIT_MEMORY = 0.5  # the average's longest memory in a refit, as a share of the refit's rows


class Average:
    """Keeps in `model` an exponential moving average of the weights of `followed`."""

    def __init__(self, followed: Model, epoch_rows: int) -> None:
        self.followed, self.epoch_rows = followed, epoch_rows
        self.model = copy.deepcopy(followed)
        self.rows_seen, self.max_memory_rows = 0, float(epoch_rows)

    def restart(self, rows: int) -> None:
        """Reset the average to the current weights, before one pass over `rows` rows.

        Otherwise, what the last day of a long window teaches would get no more weight than that
        day's share of the rows.
        """
        self.model.load_state_dict(self.followed.state_dict())
        self.epoch_rows, self.max_memory_rows = rows, rows * REFIT_MEMORY

    def follow(self, rows_done: int, now: bool) -> None:
        """Move the average towards the current weights, if an update is due or `now` is true.

        The average remembers about the last quarter of training, and at most `max_memory_rows`
        rows.
        """
        new_rows = rows_done - self.rows_seen
        if now or new_rows * UPDATES_PER_EPOCH >= self.epoch_rows:
            weight = 1 - math.exp(-new_rows / min(self.max_memory_rows, rows_done / 4))
            current = self.followed.state_dict()
            for name, value in self.model.state_dict().items():
                value.lerp_(current[name], weight)
            self.rows_seen = rows_done
