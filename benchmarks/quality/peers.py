"""LightGBM in three forms, and XGBoost's unbiased LambdaMART.

Each is tuned on every log by itself. It tries the same settings, is judged on the last training
day by its own measure, and is then fitted again on all days. dib runs with its defaults.

The forms that minimise log loss stop early. The two that rank grow a fixed number of trees: nDCG on
biased clicks would stop them after a handful, before they had removed any bias.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from numpy.typing import NDArray

from dib_serving.encoder import Field
from pipelines.io.names import CONTEXT, REQUEST

# Leaves, the least rows in a leaf, and whether the item id is a category, besides its counters.
SETTINGS = [(31, 100, False), (15, 300, True), (127, 200, False), (7, 50, False), (63, 50, True)]
MOST_TREES, RANKING_TREES, PATIENCE, LEARNING_RATE = 300, 200, 15, 0.1
LEAST_VALIDATION_SHARE = 0.1


class Table(NamedTuple):
    """Each part is in order of slate and position, and has `slate` and `place`."""

    training: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame
    fields: list[str]


class Fitted(NamedTuple):
    loss: float  # on the validation rows, if there are any
    trees: int
    predict: Callable[[pd.DataFrame], NDArray]


def as_table(rows: pd.DataFrame, fields: Sequence[Field], day: date) -> Table:
    """Trees take no lists, so those fields are left out."""
    kinds = {name: kind for name, kind in fields if kind != "multi"}
    kinds |= {CONTEXT: "categorical"} if CONTEXT in rows else {}
    rows = rows.assign(slate=pd.factorize(rows[REQUEST], sort=True)[0])
    rows = rows.sort_values(["event_date", "slate", "position", "event_id"], ignore_index=True)
    rows["place"] = (rows.position - rows.position.min()).fillna(0).astype(int)
    inputs = {
        f"x_{n}": rows[n].astype(float if k == "numeric" else "category") for n, k in kinds.items()
    }
    rows = rows.assign(**inputs)
    known = rows[rows.event_date < day]
    first = known.event_date.iloc[int(len(known) * (1 - LEAST_VALIDATION_SHARE))]
    parts = known[known.event_date < first], known[known.event_date >= first]
    return Table(*parts, rows[rows.event_date == day], list(inputs))


def fit_lightgbm(
    form: str, fields: list[str], setting: tuple, trees: int, *parts: pd.DataFrame
) -> Fitted:
    """`parts` are the training rows, and perhaps the validation rows."""
    fields = fields + ["place"] * (form == "position_feature")
    is_ranking = form == "lambdarank"

    def dataset(rows: pd.DataFrame) -> lightgbm.Dataset:
        extra: dict[str, Any] = {}
        if is_ranking:
            extra["group"] = rows.groupby("slate", sort=False).size()
            extra["position"] = rows.place.to_numpy() if rows.place.any() else None
        return lightgbm.Dataset(rows[fields], rows.label, **extra)

    parameters = {
        "objective": "lambdarank" if is_ranking else "binary",
        "eval_at": 10,
        "learning_rate": LEARNING_RATE,
        "num_leaves": setting[0],
        "min_data_in_leaf": setting[1],
        "feature_fraction": 0.7,
        "verbose": -1,
    }
    training, *validation = map(dataset, parts)
    stopping: list = [lightgbm.early_stopping(PATIENCE, verbose=False)]
    if is_ranking:
        trees = RANKING_TREES
    if is_ranking or not validation:
        stopping = []
    model = lightgbm.train(parameters, training, trees, validation, callbacks=stopping)
    measure = next(iter(model.best_score["valid_0"].values())) if validation else 0
    return Fitted(
        -measure if is_ranking else measure,
        model.best_iteration or trees,
        lambda rows: np.asarray(model.predict(rows.assign(place=0)[fields])),
    )


def fit_xgboost(fields: list[str], setting: tuple, _: int, *parts: pd.DataFrame) -> Fitted:
    """It takes a row's place in its group as its position."""

    def matrix(rows: pd.DataFrame) -> xgboost.DMatrix:
        groups = rows.groupby("slate", sort=False).size()
        return xgboost.DMatrix(rows[fields], rows.label, group=groups, enable_categorical=True)

    parameters = {
        "objective": "rank:ndcg",
        "eval_metric": "ndcg@10",
        "lambdarank_unbiased": bool(parts[0].place.any()),
        "lambdarank_pair_method": "topk",
        "lambdarank_num_pair_per_sample": int(parts[0].groupby("slate").size().max()),
        "eta": LEARNING_RATE,
        "grow_policy": "lossguide",
        "max_depth": 0,
        "max_leaves": setting[0],
        "min_child_weight": setting[1] / 100,
        "colsample_bytree": 0.7,
    }
    training, *validation = map(matrix, parts)
    model = xgboost.train(parameters, training, RANKING_TREES)
    loss = -float(model.eval(validation[0]).rpartition(":")[2]) if validation else 0
    return Fitted(loss, RANKING_TREES, lambda rows: model.predict(matrix(rows)))


PEERS: dict[str, Callable[..., Fitted]] = {
    "lightgbm": partial(fit_lightgbm, "plain"),
    "lightgbm_position": partial(fit_lightgbm, "position_feature"),
    "lightgbm_lambdarank": partial(fit_lightgbm, "lambdarank"),
    "xgboost_unbiased": fit_xgboost,
}


def scores(table: Table, trials: int) -> Iterator[tuple[str, NDArray]]:
    """Each peer's scores of the test rows, with the best of its first `trials` settings."""

    def fields(setting: tuple) -> list[str]:
        ids = ["x_user_id"] if setting[2] else ["x_user_id", "x_item_id"]
        return [name for name in table.fields if name not in ids]

    every_day = pd.concat([table.training, table.validation])
    for name, fit in PEERS.items():
        tried = {
            setting: fit(fields(setting), setting, MOST_TREES, table.training, table.validation)
            for setting in SETTINGS[:trials]
        }
        best = min(tried, key=lambda setting: tried[setting].loss)
        yield name, fit(fields(best), best, tried[best].trees, every_day).predict(table.test)
