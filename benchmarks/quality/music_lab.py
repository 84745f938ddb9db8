"""The Music Lab (Salganik, Dodds and Watts, Science 2006): real people, and a real ranking.

Each of ten worlds ranked 48 songs by its own downloads. A model trains on one world, and its
scores of the songs are correlated with their download rates in a world with a random order.
"""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.quality.trial import Trial
from pipelines.config import Config

EM_ROUNDS = 200
TEST_HOURS = range(0, 24, 4)


def worlds(data: Path) -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    """Each ranked world's experiment, its log, and each song's rate in the random world."""
    for experiment in (2, 3):
        log = pd.read_csv(data / f"experiment{experiment}.csv.gz", parse_dates=["time"])
        truth = log[log.is_random == 1].groupby("song").download.mean()
        for _, own in log[log.is_random == 0].groupby("world"):
            yield f"music_lab_{experiment}", own, truth


def trial(log: pd.DataFrame, truth: pd.Series, seed: int, folder: Path) -> Trial:
    """On the day after the log, new users are shown every song, so that each gets a score."""
    day = log.time.max().normalize() + pd.Timedelta(days=1)
    asked = [
        pd.DataFrame({"song": truth.index, "user": -1 - hour, "position": 1, "download": 0}).assign(
            time=day + pd.Timedelta(hours=hour)
        )
        for hour in TEST_HOURS
    ]
    pd.concat([log, *asked])[list(asked[0])].to_csv(folder / "log.csv", index=False)
    roles = {"user": "user", "item": "song", "label": "download", "request": "user"}
    roles |= {"path": str(folder / "log.csv"), "time": "time", "position": "position"}
    window = {"window_days": (day - log.time.min()).days + 1}
    sections = {"log": roles, "train": window | {"seed": seed}, "stats": window}
    config = Config.model_validate({"warehouse": str(folder / "warehouse"), **sections})

    def judge(scored: pd.DataFrame) -> float:
        return correlation(scored.groupby(scored.item_id.astype(int)).score.mean(), truth)

    return Trial(config, day.date(), judge)


def correlation(scores: pd.Series, truth: pd.Series) -> float:
    """Spearman's. Scores that are all the same have none, and count as zero."""
    return scores.corr(truth, method="spearman") if scores.nunique() > 1 else 0.0


def simple_peers(log: pd.DataFrame, truth: pd.Series) -> dict[str, float]:
    """Counting downloads, and EM on the position model."""
    looked, liked = (pd.Series(0.5, log.index) for _ in range(2))
    for _ in range(EM_ROUNDS):
        unseen = (1 - log.download) / (1 - looked * liked).clip(1e-12)
        looked, liked = (
            (log.download + unseen * own * (1 - other)).groupby(key).transform("mean")
            for own, other, key in ((looked, liked, log.position), (liked, looked, log.song))
        )
    scores = {"counting": log.download, "em": liked}
    return {name: correlation(s.groupby(log.song).mean(), truth) for name, s in scores.items()}
