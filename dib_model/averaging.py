"""A moving average of the weights, which is validated and saved: it has less of SGD's noise."""

import copy
import math

from dib_model.model import Model

UPDATES_PER_EPOCH = 30  # an update reads the whole table, so it is not done at every step


class Average:
    def __init__(self, followed: Model, epoch_rows: int) -> None:
        self.followed, self.epoch_rows = followed, epoch_rows
        self.model = copy.deepcopy(followed)
        self.rows_seen = 0

    def follow(self, rows_done: int, now: bool) -> None:
        """The average remembers about the last quarter of training, and one epoch at most."""
        passed = rows_done - self.rows_seen
        if now or passed * UPDATES_PER_EPOCH >= self.epoch_rows:
            weight = 1 - math.exp(-passed / min(self.epoch_rows, rows_done / 4))
            current = self.followed.state_dict()
            for name, value in self.model.state_dict().items():
                value.lerp_(current[name], weight)
            self.rows_seen = rows_done
