"""A dimension that gains a snapshot every day."""

import shutil
from datetime import timedelta
from types import SimpleNamespace

import pyarrow as pa
import pytest
from chispa import assert_df_equality
from deltalake import DeltaTable, write_deltalake
from pyarrow import csv

from pipelines.engine.stage import Workspace
from pipelines.stages.features import joins
from pipelines.stages.features.contents import index_dimensions
from pipelines.stages.features.snapshots import StageDimensions
from tests.pipeline.logs import DAY, make_config


@pytest.mark.parametrize("kind", ["csv", "delta"])
def test_a_night_reads_few_snapshots_and_joins_what_all_of_them_would(spark, tmp_path, kind):
    dimensions = [{"path": "users", "key": "user", "snapshot_date": "at"}]
    config = make_config(tmp_path, dimensions=dimensions, fields={"categorical": ["plan"]})
    (folder := tmp_path / "users").mkdir()
    workspace, columns = Workspace(spark, "", cache=str(tmp_path / "cache")), ["user", "item"]

    def arrive(numbers):
        """Each snapshot has the user `all`, and one user whom no other has."""
        for n in numbers:
            rows = {"user": ["all", f"only{n}"], "plan": [f"p{n}"] * 2}
            rows = pa.table(rows | {"at": [DAY + timedelta(n)] * 2})
            if kind == "csv":
                csv.write_csv(rows, folder / f"{n}.csv")
            else:
                write_deltalake(folder, rows, mode="append", partition_by="at")
        (contents := index_dimensions(lambda: spark, config, columns)).save()
        return contents

    def rows_read(contents, number, first=0):
        """Check the plans of a day, and return how many of the dimension's rows that took."""
        day, users = DAY + timedelta(number), ["all", *(f"only{n}" for n in range(12))]
        inputs = SimpleNamespace(dimensions=contents, source=SimpleNamespace(columns=columns))
        (lookup,) = StageDimensions(config, inputs, workspace).from_day(day)
        plans = [f"p{number - 1}", *(f"p{n}" if first <= n < number else None for n in range(12))]
        rows = [(day, user, plan) for user, plan in zip(users, plans, strict=True)]
        expected = spark.createDataFrame(rows, "event_date date, user_id string, plan string")
        loaded = joins.load_dimension(lookup, config, str(tmp_path / "scratch"))
        found = joins.with_dimension_columns(expected.drop("plan"), [loaded], ["plan"])
        assert_df_equality(found, expected, ignore_row_order=True)
        return lookup.frame.count()

    assert rows_read(arrive(range(7)), 7) == (1 + 4) + 3 * 2
    grown = arrive(range(7, 12))
    assert rows_read(grown, 12) == (1 + 9) + 3 * 2
    assert rows_read(grown, 2) == 12 * 2  # a backfill
    shutil.rmtree(tmp_path / "warehouse")
    assert arrive([]).on({}, DAY + timedelta(12)) == grown.on({}, DAY + timedelta(12))

    if kind == "csv":
        (folder / "0.csv").unlink()
    else:
        DeltaTable(folder).delete(f"at = '{DAY}'")
    rotated = arrive([])
    assert rotated.on({}, DAY + timedelta(5)) == grown.on({}, DAY + timedelta(5))
    assert rows_read(rotated, 12, first=1) == (1 + 8) + 3 * 2


def test_a_column_may_be_newer_than_the_base_and_a_mended_date_changes_nothing(spark, tmp_path):
    dimensions = [{"path": "users", "key": "user", "snapshot_date": "at"}]
    config = make_config(tmp_path, dimensions=dimensions, fields={"categorical": ["plan"]})
    (folder := tmp_path / "users").mkdir()
    for n in range(8):
        (folder / f"{n}.csv").write_text(
            f"user,at,{'plan' if n > 6 else 'old'}\n1,{DAY + timedelta(n)},a\n"
        )

    def indexed():
        (contents := index_dimensions(lambda: spark, config, ["user"])).save()
        return contents

    sound, day = indexed(), DAY + timedelta(8)
    inputs = SimpleNamespace(dimensions=sound, source=SimpleNamespace(columns=["user"]))
    workspace = Workspace(spark, "", cache=str(tmp_path / "cache"))
    (lookup,) = StageDimensions(config, inputs, workspace).from_day(day)
    assert [row.plan for row in lookup.frame.orderBy("_at").collect()] == [None, None, None, "a"]

    text = (folder / "7.csv").read_text()
    (folder / "7.csv").write_text(f"{text}2,never,b\n")
    assert indexed().on({}, day) != sound.on({}, day)
    (folder / "7.csv").write_text(text)
    assert indexed().on({}, day) == sound.on({}, day)
