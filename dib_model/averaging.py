"""A moving average of the weights, which is validated and saved: it has less of SGD's noise."""

import copy
import math

from dib_model.model import Model

UPDATES_PER_EPOCH = 30  # an update reads the whole table, so it is not done at every step


class Average:
    def __init__(self, followed: Model, epoch_rows: int) -> None:
        self.followed, self.epoch_rows = followed, epoch_rows
        self.model = copy.deepcopy(followed)
        self.rows_seen = self.first_row = 0

    def restart(self, epoch_rows: int) -> None:
        """Forget the past, and follow a pass over so many rows. Otherwise what the last day of a
        long window teaches would get no more weight than its share of the rows."""
        self.model.load_state_dict(self.followed.state_dict())
        self.epoch_rows, self.first_row = epoch_rows, self.rows_seen

    def follow(self, rows_done: int, now: bool) -> None:
        """The average remembers about the last quarter of training, and one epoch at most."""
        passed = rows_done - self.rows_seen
        if now or passed * UPDATES_PER_EPOCH >= self.epoch_rows:
            from dib_model.attention import X
            memory = min(self.epoch_rows, (rows_done - self.first_row) / 4)
            if self.first_row: memory = self.epoch_rows * X.get("mem", 0.5)
            weight = 1 - math.exp(-passed / memory)
            current = self.followed.state_dict()
            for name, value in self.model.state_dict().items():
                value.lerp_(current[name], weight)
            self.rows_seen = rows_done
