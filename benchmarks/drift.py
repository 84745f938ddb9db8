"""PDA's protocol on a simulated log of clicks, in which items come into fashion and go out again.

Nine periods train, and the tenth's clicks are looked for among all items.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dib import Project

CONFIG = Path(__file__).parents[1] / "conf/kuairand-periods.yaml"
FIRST_DAY, PERIODS = pd.Timestamp("2022-01-01"), 10
USERS, ITEMS, TASTES, CLICKS = 1000, 500, 4, 4  # the last is a user's, in a period
MEMORY = 0.7  # the correlation of an item's fashion with the period before's
METHODS, METRIC = ("most_pop", "most_recent", "pd", "pda"), "catalogue_recall@20"


def drifting_clicks(seed: int) -> pd.DataFrame:
    """A user picks among the items not yet clicked, by a softmax of liking plus fashion."""
    rng = np.random.default_rng(seed)
    tastes, traits = (rng.normal(0, 0.8, (count, TASTES)) for count in (USERS, ITEMS))
    liking = tastes @ traits.T + rng.normal(0, 0.5, ITEMS)
    fashion, periods = rng.normal(size=ITEMS), []
    for period in range(PERIODS):
        fashion = MEMORY * fashion + rng.normal(0, (1 - MEMORY**2) ** 0.5, ITEMS)
        picks = np.argsort(-liking - fashion - rng.gumbel(size=liking.shape))[:, :CLICKS]
        np.put_along_axis(liking, picks, -np.inf, 1)
        clicks = {"user": np.arange(USERS).repeat(CLICKS), "item": picks.ravel()}
        periods.append(pd.DataFrame(clicks).assign(time=FIRST_DAY + pd.Timedelta(days=period)))
    return pd.concat(periods, ignore_index=True)


def measure(seeds: Sequence[int], trials: int) -> dict[str, float]:
    """Each method's mean recall at 20, over a world for each seed and two trainings in each."""
    found = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            (log := drifting_clicks(seed)).to_csv(f"{folder}/log.csv", index=False)
            roles = (
                f"log={{path: {folder}/log.csv, user: user, item: item, label: true, time: time}}"
            )
            project = Project(CONFIG, f"warehouse={folder}/warehouse", roles)
            rows = project.compare(log.time.max(), METHODS, "bpr", [METRIC], seeds=2, trials=trials)
            found.append(rows[(rows.slice == "all") & (rows.metric == METRIC)])
    return pd.concat(found).groupby("method", sort=False)["mean"].mean().to_dict()
