"""Which rows were shown together, and which users flood a day."""

from datetime import datetime, timedelta

import pandas as pd
import pytest
from pyspark.sql import functions as F

from pipelines.io.names import CONTEXT, REQUEST
from pipelines.stages.ingest.floods import flooding_users, with_flood_marked
from pipelines.stages.ingest.slates import has_click_above, with_slates
from tests.pipeline.logs import DAY

SCHEMA = (
    "event_id string, user_id string, event_time timestamp, position int, label int,"
    f"{REQUEST} string, {CONTEXT} string, event_date date"
)


def test_slates_and_the_clicks_above(spark):
    """A row's name is its slate's letter, or `-` if it has none, and `!` after a click."""
    cases = [
        # Rows logged moments apart, and then after a pause.
        ("a1", "u", 0, 1, 1, None, "home"),
        ("a2!", "u", 2, 2, 0, None, "home"),
        ("b3", "u", 60, 3, 1, None, "home"),
        # Another surface at the same time.
        ("c2", "u", 1, 2, 0, None, "search"),
        # A page that is loaded again at once.
        ("d1", "v", 0, 1, 0, None, "home"),
        ("d2", "v", 0, 2, 1, None, "home"),
        ("e1", "v", 3, 1, 1, None, "home"),
        ("e2!", "v", 3, 2, 0, None, "home"),
        # A request holds rows together over any pause, with or without a user.
        ("f1", None, 0, 1, 1, "r", "home"),
        ("f2!", None, 900, 2, 0, "r", "home"),
        ("g2", None, 0, 2, 0, "s", "home"),
        # Nothing says which of these were together.
        ("-1", None, 0, 1, 1, None, "home"),
        ("-2", None, 0, 2, 0, None, "home"),
        ("-3", "w", 0, 1, 1, None, "home"),
        ("-4", "w", 0, 1, 0, None, "home"),
    ]
    noon = datetime(2026, 3, 4, 12)
    rows = [(*c[:2], noon + timedelta(seconds=c[2]), *c[3:], DAY) for c in cases]
    found = with_slates(spark.createDataFrame(rows, SCHEMA)).withColumn("above", has_click_above())
    found = found.selectExpr("event_id", "above", "_visitor || '/' || _slate AS slate").toPandas()
    assert found.above.equals(found.event_id.str.endswith("!"))
    assert found.slate.isna().equals(found.event_id.str.startswith("-"))
    assert sorted(found.groupby("slate").event_id.agg(lambda ids: "".join(ids.str[0]))) == [
        *("aa", "b", "c", "dd", "ee", "ff", "g")
    ]


def test_a_bot_counts_for_less_than_a_keen_user_and_others_lose_nothing(spark):
    sizes = {f"u{n}": 20 for n in range(50)} | {"keen": 200, "keener": 400, "bot": 5000, None: 900}
    users = pd.Series(list(sizes), dtype=object).repeat(list(sizes.values()))
    log = pd.DataFrame({"user_id": users.to_numpy(), "event_id": range(len(users))})
    rows = spark.createDataFrame(log).withColumns({"event_date": F.lit(DAY), "label": F.lit(0)})
    rows = rows.withColumn("click_time", F.lit(None).cast("timestamp"))
    kept = (
        with_flood_marked(rows, flooding_users(rows))
        .where("NOT _is_flood")
        .groupBy("user_id")
        .count()
    )
    found = dict(kept.collect())
    assert found.pop("keener") == pytest.approx(100, abs=25) and found.pop("bot") < 20
    assert found == {user: rows for user, rows in sizes.items() if user not in ("keener", "bot")}
