from datetime import timedelta

import pytest

from pipelines.runtime.errors import DibError
from pipelines.stages.features import joins
from pipelines.stages.features.dimensions import open_dimensions
from tests.pipeline.logs import DAY, make_config


def looked_up(spark, folder, text, **dimension):
    (folder / "users.csv").write_text(text)
    dimensions = [{"path": "users.csv", "key": "user_id", **dimension}]
    config = make_config(folder, dimensions=dimensions, fields={"categorical": ["plan"]})
    days = [(DAY + timedelta(offset), "7", "7") for offset in range(-2, 2)]
    events = spark.createDataFrame(days, "event_date date, user_id string, log_user_id string")
    (lookup,) = open_dimensions(spark, config, ["user", "item"])
    rows = joins.load_dimension(lookup, config, str(folder / "scratch"), events)
    return [
        row.plan
        for row in joins.with_dimension_columns(events, [rows], ["plan"])
        .orderBy("event_date")
        .collect()
    ]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("valid_from", [None, "free", "paid", "gone"]),
        ("snapshot_date", [None, None, "free", "gone"]),
    ],
)
def test_a_dated_dimension_is_read_as_of_the_day(spark, tmp_path, setting, expected):
    text = "user_id,at,plan\n7,2026-03-03,free\n7,2026-03-04,paid\n7,2026-03-04 15:00,gone\n"
    assert looked_up(spark, tmp_path, text, **{setting: "at"}) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user_id,plan\n7,free\n7,paid\n", "rows that disagree for user_id 7"),
        ("user_id,plan\nu7,free\n", "matches no event"),
        ("user_id,plans\n7,free\n", "the column 'plan'; did you mean 'plans'"),
        ("user_id,plan\n7,free,extra\n", "malformed row"),
    ],
)
def test_a_dimension_that_cannot_be_joined_is_refused(spark, tmp_path, text, message):
    with pytest.raises(DibError, match=message):
        looked_up(spark, tmp_path, text)
