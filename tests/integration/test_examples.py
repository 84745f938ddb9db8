"""Each example config, run whole on made-up rows of its layout."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable

from pipelines import nightly
from pipelines.config import load_config
from pipelines.stages.features.declared import column_fields
from tests.pipeline.logs import DAY, click_log

LOG = click_log(2000)
RATING = np.where(LOG.click, 5, 2)


def filled(names, rows=LOG):
    return {name: (rows.index + number) % 4 for number, name in enumerate(names)}


def kuairand(config):
    named = [field.name for field in column_fields(config)]
    own, users, items = config.log.path, *(dimension.path for dimension in config.dimensions)
    log = {"user_id": LOG.user, "video_id": LOG.item, "is_click": LOG.click, "tab": LOG.slot}
    log |= {"long_view": LOG.click * LOG.random, "is_like": LOG.random}
    log |= {"play_time_ms": 1000 * LOG.price, "duration_ms": 1000 * LOG.item}
    of_items = pd.DataFrame({"video_id": range(20), "tag": "39,68", "author_id": 7.0})
    of_users = pd.DataFrame({"user_id": range(30)})
    others = [name for name in named if name not in {*log, *of_items}]
    time_ms = LOG.time.dt.as_unit("ms").astype("int64")
    pd.DataFrame(log).assign(time_ms=time_ms).to_csv(own, index=False)
    of_users.assign(**filled(others, of_users)).to_csv(users, index=False)
    of_items.to_csv(items, index=False)


def coat(config):
    log = {"user_id": LOG.user, "item_id": LOG.item, "rating": RATING, "propensity": 0.05}
    pd.DataFrame(log).assign(is_random=LOG.random * 1).to_csv(config.log.path, index=False)
    names = config.fields.categorical
    for dimension, own in zip(config.dimensions, (names[:4], names[4:]), strict=True):
        rows = pd.DataFrame({dimension.key[0]: range(30)})
        rows.assign(**filled(own, rows)).to_csv(dimension.path, index=False)


def open_bandit(config):
    log = {"timestamp": LOG.time.dt.tz_localize("UTC"), "item_id": LOG.item, "click": LOG.click}
    log |= {"position": LOG.slot, "propensity_score": 0.05, "user-item_affinity_0": 0.0}
    pd.DataFrame(log | filled(f"user_feature_{n}" for n in range(4))).to_csv(config.log.path)
    items = pd.DataFrame({"item_id": range(20)})
    features = filled((f"item_feature_{n}" for n in range(4)), items)
    items.assign(**features).to_csv(config.dimensions[0].path)


def criteo(config):
    rows = pd.DataFrame(filled(config.log.columns)).assign(label=LOG.click, i1=LOG.price)
    rows = rows.assign(c1=LOG.item.map("{:08x}".format).where(LOG.item > 0), c2=LOG.device)
    rows.to_csv(config.log.path, sep="\t", header=False, index=False)


def avazu(config):
    log = {"id": [str(10**19 + n) for n in LOG.index], "click": LOG.click, "C14": LOG.item}
    log |= {"hour": LOG.time.dt.strftime("%y%m%d%H"), "banner_pos": LOG.slot - 1}
    log |= {"device_id": LOG.user.map("{:08x}".format).where(LOG.user > 9, "a99f214a")}
    pd.DataFrame(log | filled(config.fields.categorical)).to_csv(config.log.path, index=False)


def movielens(config):
    log = {"userId": LOG.user, "movieId": LOG.item, "rating": RATING - 1.5, "timestamp": LOG.index}
    pd.DataFrame(log).to_csv(config.log.path, index=False)
    movies = {"movieId": range(20), "title": "Thing, The (1982)", "genres": "Horror|Sci-Fi"}
    pd.DataFrame(movies).to_csv(config.dimensions[0].path, index=False)


def yahoo_r3(config):
    rows = pd.DataFrame({"user": LOG.user + 1, "song": LOG.item + 2, "rating": RATING})
    for is_random, own in rows.groupby(LOG.random):
        (folder := Path(config.log.path, f"random={is_random:d}")).mkdir(parents=True)
        own.to_csv(folder / "ratings.txt", sep="\t", header=False, index=False)


@pytest.mark.parametrize(
    "make",
    [kuairand, coat, open_bandit, criteo, avazu, movielens, yahoo_r3],
    ids=lambda f: f.__name__,
)
def test_an_example_config_learns_what_is_liked(spark, tmp_path, make):
    (folder := tmp_path / "project/conf").mkdir(parents=True)
    name = make.__name__.replace("_", "-")
    config = load_config(shutil.copy(Path(__file__).parents[2] / f"conf/{name}.yaml", folder))
    for source in (config.log, *config.dimensions):
        Path(source.path).parent.mkdir(parents=True, exist_ok=True)
    make(config)
    nightly.run(config, DAY)

    def table(name):
        return DeltaTable(f"{config.warehouse}/{name}").to_pyarrow_table().to_pandas()

    assert table("rejected").empty
    metrics = table("metrics").set_index(["slice", "metric"])
    assert metrics.value["all", "auc"] > 0.65
    if make is open_bandit:  # with no user, each row has its own list, here of all items
        assert metrics.note["lists", "ips"] == "logged propensities"
        assert metrics.value["lists", "ips"] == pytest.approx(metrics.value["all", "click_rate"])
    if make is movielens:
        assert set(map(tuple, table("features").genres)) == {("Horror", "Sci-Fi")}
