"""A simulated log whose last day judges a model's ranking."""

from dataclasses import replace

import torch

from benchmarks.in_memory import as_batch, fitted
from pipelines.tools.demo.world import SLATE


class Simulated:
    """A world's log. Its last day is of random slates, and the one before validates."""

    def __init__(self, world, has_positions=True, ranker_score=None):
        log = replace(world, ends_at_random=True).whole_log()
        scores = ranker_score(log) if ranker_score else None
        self.layout, rows = as_batch(world, log, has_positions, scores)
        age = torch.tensor(world.days - 1 - log.day)
        self.training, self.validation, self.test = rows[age > 1], rows[age == 1], rows[age == 0]
        self.relevance = torch.tensor(log.relevance)[age == 0].view(-1, SLATE)

    def fitted(self, **settings):
        return fitted(self.layout, self.training, self.validation, **settings)

    def top_pick(self, model):
        """The true relevance of each slate's highest score, from 0 (random) to 1 (the best)."""
        pick = model.predict(self.test)[0].view(-1, SLATE).argmax(1, keepdim=True)
        random, best = self.relevance.mean(), self.relevance.amax(1).mean()
        return float((self.relevance.gather(1, pick).mean() - random) / (best - random))
