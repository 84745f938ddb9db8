"""Each stage's transforms alone: a few rows in, and the rows that must come out."""

from datetime import date, datetime

import pytest
from chispa import assert_approx_df_equality, assert_df_equality
from pyspark.sql import functions as F

from pipelines.engine.ledger import Record
from pipelines.engine.stage import Inputs, Workspace
from pipelines.stages.audit.outputs import Scores, summarise_scores
from pipelines.stages.entities.key_tables import KeyTables
from pipelines.stages.entities.stage import entity_tables
from pipelines.stages.evaluate.slices import with_kinds
from pipelines.stages.features.dimensions import open_dimensions
from pipelines.stages.features.fields import HistoryInputs
from pipelines.stages.features.joins import load_dimension
from pipelines.stages.features.stage import build_features
from pipelines.stages.features.values import typed
from pipelines.stages.ingest.attribution import attribute
from pipelines.stages.ingest.duplicates import mark_by_id
from pipelines.stages.ingest.events import label_as_of
from pipelines.stages.ingest.floods import cached_flooding_users
from pipelines.stages.ingest.settings import Clicks
from pipelines.stages.recommend.audience import latest_events
from pipelines.stages.score.stage import with_published_scores
from pipelines.stages.stats.items import item_stats
from pipelines.stages.stats.settings import Stats
from pipelines.stages.train.settings import Train
from pipelines.stages.train.split import with_split
from tests.pipeline.logs import make_config

FIRST, SECOND, THIRD = (date(2026, 3, n) for n in (1, 2, 3))
EVENTS = (
    "event_date date, event_id string, event_time timestamp, user_id string, item_id string,"
    "label int, click_time timestamp, position int, propensity double, uniform boolean"
)


def at(day, hour, minute=0):
    return datetime(2026, 3, day, hour, minute)


def assert_rows(actual, schema, rows, precision=None):
    """Compare the columns that `schema` names, in any order of the rows."""
    expected = actual.sparkSession.createDataFrame(rows, schema)
    actual = actual.select(expected.columns)
    if precision:
        assert_approx_df_equality(
            actual, expected, precision, ignore_nullable=True, ignore_row_order=True
        )
    else:
        assert_df_equality(actual, expected, ignore_nullable=True, ignore_row_order=True)


@pytest.fixture
def events(spark):
    """On the first day two of four ranked rows are clicked, and a uniform one too."""
    rows = [
        (1, 9, "u", "a", 1, False),
        (1, 10, "u", "b", 1, False),
        (1, 11, "v", "b", 0, False),
        (1, 12, "v", "b", 0, False),
        (1, 13, "v", "c", 1, True),
        (2, 9, "u", "a", 1, False),
        (2, 10, "w", "b", 0, False),
    ]
    return spark.createDataFrame(
        [
            (at(day, 0).date(), str(n), at(day, hour), user, item, label, None, None, None, uniform)
            for n, (day, hour, user, item, label, uniform) in enumerate(rows)
        ],
        EVENTS,
    )


def test_ingest_marks_an_id_that_is_delivered_again_within_the_days_looked_back(events):
    repeated = events.where("event_id IN ('0', '1', '5')").withColumns(
        {"_id": F.lit("x"), **dict.fromkeys(["_context", "_row", "_folders"], F.lit(0))}
    )
    for days, expected in ((1, [False, True, True]), (0, [False, True, False])):
        rows = zip([at(1, 9), at(1, 10), at(2, 9)], expected, strict=True)
        assert_rows(mark_by_id(repeated, days), "event_time timestamp, _is_duplicate boolean", rows)


def test_a_click_after_midnight_labels_its_impression_and_counts_from_the_day_after(spark):
    schema = "_key array<string>, event_date date, event_time timestamp, event_id string"
    shown = [(["a"], FIRST, at(1, 23), "late"), (["b"], FIRST, at(1, 9), "too late")]
    clicks = [(["a"], SECOND, at(2, 1), None), (["b"], SECOND, at(2, 1), None)]
    shown, clicks = (spark.createDataFrame(rows, schema) for rows in (shown, clicks))
    settings = Clicks(path="clicks", window_hours=6)
    rows = attribute(shown.withColumn("_is_duplicate", F.lit(False)), clicks, settings)
    rows = rows.where("NOT _is_click").withColumns(
        {"next_day": label_as_of(SECOND), "day_after": label_as_of(THIRD)}
    )
    assert_rows(
        rows,
        "event_id string, label int, click_time timestamp, next_day int, day_after int",
        [("late", 1, at(2, 1), 0, 1), ("too late", 0, None, 0, 0)],
    )


def test_item_statistics_count_the_ranked_rows_of_earlier_days(events):
    assert_rows(
        item_stats(events, [SECOND], Stats(propensity_power=1)),
        "item_id string, impressions long, clicks long, popularity double, propensity double",
        [("a", 1, 1, 1.0, 1 / 3), ("b", 3, 1, 1.0, 1.0)],
        precision=1e-9,
    )


def test_columns_are_read_as_their_kinds(spark, tmp_path):
    config = make_config(tmp_path, fields={"numeric": ["price"], "multi": ["tags"]})
    text = [("7.0", "1.234,5", "a, b,,1.0"), ("NULL", "NA", None)]
    rows = spark.createDataFrame(text, "shop string, price string, tags string")
    assert_rows(
        typed(rows, rows.columns, config),
        "shop string, price double, tags array<string>",
        [("7", 1234.5, ["a", "b", "1"]), (None, None, None)],
    )


@pytest.fixture
def makers(spark, tmp_path):
    """A config with a dimension and a counter by its column, and the dimension's rows."""
    (tmp_path / "items.csv").write_text("item,maker\na,m\nb,m\nnew,n\n")
    fields = {"categorical": ["maker"], "counters": ["maker"], "counter_windows": [1]}
    fields |= {"crosses": [["maker", "hour_of_day"]]}
    config = make_config(tmp_path, fields=fields, dimensions=[{"path": "items.csv", "key": "item"}])
    (lookup,) = open_dimensions(spark, config, ["user", "item"])
    return config, load_dimension(lookup, config, str(tmp_path / "scratch"))


def test_features_come_from_the_day_before_and_from_the_rows_own_context(events, makers):
    config, dimension = makers
    assert_rows(
        build_features(events, [dimension], HistoryInputs(None, {SECOND: []}), config, 2),
        "user_id string, maker_x_hour_of_day string, user_impressions_1d double,"
        "user_coec_1d double, maker_impressions_1d double, recent_clicks array<string>",
        [
            ("u", '["m","9"]', 2.0, (2 + 2) / (1 + 2), 4.0, ["b", "a"]),
            ("w", '["m","10"]', 0.0, 1.0, 4.0, []),
        ],
    )


def test_one_day_alone_gets_the_history_that_it_gets_among_others(spark, tmp_path, events):
    config = make_config(tmp_path, {"label": None, "clicks": {"path": "clicks.csv"}})
    late = F.when(F.col("event_id") == "1", F.lit(at(2, 1)))
    events = events.withColumn("click_time", late)
    for days in ([SECOND], [FIRST, SECOND]):
        past = HistoryInputs(None, {day: [] for day in days})
        assert_rows(
            build_features(events, [], past, config, 7).where(F.col("event_date") == SECOND),
            "user_id string, user_coec_3d double, item_coec_3d double, recent_clicks array<string>",
            [("u", 3 / 2.5, 3 / 2.25, ["a"]), ("w", 1.0, 2 / 2.75, [])],
        )


def test_a_days_floods_are_searched_once_for_each_build_of_its_events(spark, tmp_path, events):
    flood = events.where("event_id = '2'").crossJoin(spark.range(5000)).drop("id")
    crowd = (
        flood.limit(1).crossJoin(spark.range(50)).withColumn("user_id", F.col("id").cast("string"))
    )
    workspace = Workspace(spark, "", cache=str(tmp_path))

    def found(rows, ended):
        records = {"ingest": {FIRST: Record("same", 0, {}, ended, {})}}
        inputs = Inputs({}, {"events": rows}.__getitem__, len, records)
        return len(cached_flooding_users(inputs, workspace))

    assert found(flood.unionByName(crowd.drop("id")), at(2, 1)) == 1
    assert found(None, at(2, 1)) == 1
    assert found(events, at(2, 2)) == 0


def test_the_entity_tables_give_rows_the_fields_that_features_has(spark, events, makers):
    config, dimension = makers
    past, layout = (
        HistoryInputs(None, {SECOND: []}),
        KeyTables(config, [dimension.lookup], ["user", "item"]),
    )
    earlier, today = (events.where(F.col("event_date") == day) for day in (FIRST, SECOND))
    tables = entity_tables(earlier, [dimension], past, layout, SECOND)
    tables = {name: rows.localCheckpoint() for name, rows in tables.items()}
    assert_rows(
        tables["item_features"],
        "item_id string, maker string, item_impressions_1d double, maker_impressions_1d double",
        [
            ("a", "m", 1.0, 4.0),
            ("b", "m", 3.0, 4.0),
            ("c", None, 0.0, None),
            ("new", "n", 0.0, 0.0),
        ],
    )
    features = build_features(events, [dimension], past, config, 2)
    joined = layout.with_fields(today, features.columns, tables.__getitem__)
    assert_df_equality(
        joined.select(features.columns), features, ignore_nullable=True, ignore_row_order=True
    )


def test_training_validates_on_the_last_day_and_keeps_every_click(events):
    rows = with_split(events, SECOND, Train(negative_share=1e-9)).where("_is_kept")
    training = [(event_id, "training") for event_id in "014"]
    assert_rows(rows, "event_id string, _split string", [*training, ("5", "validation")])


def test_published_rows_keep_their_scores_and_take_their_late_clicks(spark, events):
    schema = "event_id string, item_id string, label int, score double, probability double"
    published = spark.createDataFrame([("5", "a", 0, 0.5, 0.25)], schema)
    today = events.where(F.col("event_date") == SECOND)
    kept, late = with_published_scores(today, published.withColumn("model_id", F.lit("m")))
    assert_rows(kept, schema, [("5", "a", 1, 0.5, 0.25)])
    assert_rows(late, "event_id string", [("6",)])


def test_a_list_is_for_a_users_latest_time_of_day_and_candidates_add_strangers(spark, events):
    offered = spark.createDataFrame([("v",), ("stranger",)], "user_id string")
    assert_rows(
        latest_events("user_id", events, THIRD, offered),
        "user_id string, event_date date, event_time timestamp",
        [("v", THIRD, at(3, 13)), ("stranger", THIRD, None)],
    )


def test_evaluation_marks_anonymous_rows_and_new_items(spark, tmp_path):
    rows = spark.createDataFrame([("u", "a"), (None, "b")], "user_id string, item_id string")
    stats = spark.createDataFrame([("a", 3), ("b", 0)], "item_id string, impressions long")
    assert_rows(
        with_kinds(rows, stats, make_config(tmp_path)),
        "item_id string, anonymous boolean, new_items boolean",
        [("a", False, False), ("b", True, True)],
    )


def test_the_audit_counts_scores_that_are_no_numbers(spark):
    values = [(0.5, 0.1), (float("nan"), 0.1), (0.5, float("inf")), (0.5, None)]
    rows = spark.createDataFrame(values, "score double, probability double")
    assert summarise_scores(rows, "probability") == Scores(4, 3, False, 0)
