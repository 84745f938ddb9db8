"""`dib forget` on a warehouse that has a user in every place where one can be."""

import json
from datetime import timedelta

import pandas as pd
import pyarrow.parquet as pq
import pytest

from dib import Project
from dib_serving.scorer import Scorer
from pipelines.engine.ledger import FAILED
from pipelines.state import open_models
from tests.pipeline.logs import DAY, click_log, write_config
from tests.pipeline.test_forgetting import hash_of
from tests.pipeline.whole import dib

# These sort first and last, so they are among the least and greatest values that Delta records.
GONE, STAYS = "zz-gone@example.com", "aa-stays@example.com"
YESTERDAY = DAY - timedelta(1)
LOG = click_log(1200).assign(
    user=lambda rows: rows.user.map(lambda n: {0: GONE, 1: STAYS}.get(n, f"user-{n}")),
    bought=lambda rows: rows.click * (rows.index % 2),
    phone=lambda rows: "phone-of-" + rows.user,
)
DEFAULTS = "spark.databricks.delta.properties.defaults"
PLATFORM = {
    "spark.databricks.delta.stats.collect": "true",
    f"{DEFAULTS}.enableDeletionVectors": "true",
    f"{DEFAULTS}.columnMapping.mode": "name",
    f"{DEFAULTS}.checkpointInterval": "2",
}


@pytest.fixture
def settings(spark, request):
    before = {key: spark.conf.get(key, None) for key in request.param}
    for key, value in request.param.items():
        spark.conf.set(key, value)
    yield
    for key, value in before.items():
        spark.conf.unset(key) if value is None else spark.conf.set(key, value)


def places_of(warehouse, user):
    """The folders with a file that has the id, or the hash of it or of the user's own phone."""
    needles = [user.encode(), hash_of(user).tobytes(), hash_of(f"phone-of-{user}").tobytes()]
    places = set()
    for file in filter(lambda path: path.is_file(), warehouse.rglob("*")):
        content = file.read_bytes()
        if file.suffix == ".parquet":
            content += repr(pq.ParquetFile(file).read().to_pylist()).encode()
        if any(needle in content for needle in needles):
            places.add(file.relative_to(warehouse).parts[0])
    return places


def write_sources(folder, log):
    text = log.to_csv(index=False) + f"2026-03-02 10:00:00,{GONE},too few\n"
    (folder / "log.csv").write_text(text + f"2026-03-03 10:00:00,{STAYS},too few\n")
    users = pd.DataFrame({"user": LOG.user.unique()})
    users.assign(age=users.index % 3).to_csv(folder / "users.csv", index=False)
    users.merge(pd.DataFrame({"item": range(20)}), "cross").to_csv(
        folder / "offers.csv", index=False
    )


@pytest.mark.parametrize("settings", [{}, PLATFORM], ids=["plain", "platform"], indirect=True)
def test_a_forgotten_user_is_in_no_file_and_never_comes_back(spark, settings, tmp_path):
    conf = write_config(
        tmp_path,
        {"position": "slot"},
        dimensions=[{"path": "users.csv", "key": "user"}],
        fields={
            "categorical": ["age", "phone"],
            "crosses": [["user", "age"]],
            "counter_windows": [7],
        },
        outcomes={"purchase": {"value": "bought", "after": "click"}},
        train={"epochs": 1, "workers": 2, "shard_table": True, "full_every_days": 7},
        recommend={
            "exclude": "none",
            "candidates": {"path": "offers.csv", "user": "user", "item": "item"},
        },
    )
    write_sources(tmp_path, LOG[LOG.time.dt.date < DAY])
    project, warehouse = Project(conf), tmp_path / "warehouse"
    project.run(YESTERDAY)
    export = project.export(YESTERDAY)
    open_models(project.config).ledger.mark("stats", [DAY], FAILED, error=f"no user {GONE}")
    places = places_of(warehouse, STAYS)
    assert places_of(warehouse, GONE) >= {"runs", "_log_index", *places}
    assert places >= {
        "events",
        "rejected",
        "recommendations",
        "user_features",
        "model_files",
        "serving",
    }
    names = ("events", "features", "predictions", "recommendations")
    before = {name: project.table(name).toArrow().to_pandas() for name in names}
    requests = before["features"].query("event_date == @YESTERDAY and user_id != @GONE")
    scores, crosses = Scorer(export).score(requests), set(before["features"].user_x_age)

    (tmp_path / "ids.txt").write_text(f"{GONE}\nnever seen\n")
    assert dib("forget", tmp_path, "--users", tmp_path / "ids.txt") == 0

    assert places_of(warehouse, GONE) == set()
    assert places_of(warehouse, STAYS) == places
    vocabularies = b"".join(file.read_bytes() for file in warehouse.rglob("encoder.safetensors"))
    assert {hash_of(c).tobytes() in vocabularies for c in crosses if GONE in c} == {False}
    assert {hash_of(c).tobytes() in vocabularies for c in crosses if STAYS in c} == {True}
    for name, rows in before.items():
        assert project.table(name).count() == sum(rows.user_id != GONE) < len(rows)
    others = LOG.query("time < @DAY and user != @GONE")
    assert project.table("outcomes").count() == others.bought.sum()
    assert project.table("rejected").count() == 2
    assert list(Scorer(export).score(requests)) == list(scores)

    write_sources(tmp_path, LOG.drop(LOG.query("time < @YESTERDAY").index[:1]))
    project.run(DAY)
    project.export(DAY)
    assert places_of(warehouse, GONE) == set()
    today = LOG.query("time >= @DAY and user != @GONE")
    assert project.table("predictions", DAY).count() == len(today)
    lists = project.table("recommendations", DAY).select("user_id").distinct()
    assert lists.count() == LOG.user.nunique() - 1
    model = project.table("models", DAY).collect()[0]
    assert model.continued and json.loads(model.history)
    Project(conf, "train.seed=1").backfill(YESTERDAY, YESTERDAY, "score")  # on the erased rows
    assert places_of(warehouse, GONE) == set()
