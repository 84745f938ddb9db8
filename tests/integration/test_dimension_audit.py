"""An undated dimension that changes or is damaged overnight."""

from datetime import timedelta

import pandas as pd
import pytest

from pipelines import nightly
from pipelines.config import load_config
from pipelines.runtime.errors import DibError
from tests.pipeline.logs import DAY, click_log, table, versions, write_config

FIELDS = {"categorical": ["maker", "plan"], "counter_windows": [], "recent_clicks": 0}


def test_a_damaged_table_is_refused_and_new_items_and_anonymous_users_pass(spark, tmp_path, capsys):
    log = click_log(1200).astype({"user": "Int64"})
    log.loc[log.index % 10 < 7, "user"] = None
    log.to_csv(tmp_path / "log.csv", index=False)
    items = pd.DataFrame({"item": range(18), "maker": [f"m{n % 9}" for n in range(18)]})
    users = pd.DataFrame({"user": range(30), "plan": "free", "since": "2026-03-02"})
    users.to_csv(tmp_path / "users.csv", index=False)
    dimensions = [
        {"path": "items.csv", "key": "item"},
        {"path": "users.csv", "key": "user", "valid_from": "since"},
    ]
    conf = write_config(tmp_path, fields=FIELDS, dimensions=dimensions)

    def build(rows, *overrides, day=DAY, force=False):
        rows.to_csv(tmp_path / "items.csv", index=False)
        nightly.run(load_config(conf, overrides), day, "features", force)

    build(items, day=DAY - timedelta(1))
    assert "events of 2026-03-01 come before their first row" in capsys.readouterr().err
    runs = table(tmp_path, "runs", "event_date").query("stage == 'features'")
    is_early = log.user.notna() & (log.time < "2026-03-02")
    unmatched = ((log.item >= 18).astype(int) + is_early).groupby(log.time.dt.date).sum()
    assert list(runs.keys_unmatched) == list(unmatched[:-1])

    before = versions(tmp_path)["features"]
    for damaged, message in [
        (
            items[:2],
            "no row for the item of .* audit.max_unmatched_keys allows 50%",
        ),
        (items[:12], "maker is now null for .* on which it was null for"),
        (items.assign(maker=None), "maker is now null for 100%"),
        (items.assign(maker="unknown"), "maker now has one value"),
    ]:
        with pytest.raises(DibError, match=message):
            build(damaged)
    assert versions(tmp_path)["features"] == before
    with pytest.raises(DibError, match="maker now has one value"):  # nor do lists get it
        nightly.run(load_config(conf), DAY, "entities")

    def makers():
        return list(
            table(tmp_path, "features").groupby("event_date").maker.agg(lambda m: m.dropna().max())
        )

    renamed = items.assign(maker=items.maker.str.upper())
    build(renamed)
    assert makers() == ["m8", "m8", "m8", "M8"]
    build(items)
    assert versions(tmp_path)["features"] == before + 1
    build(renamed[:2], "audit.max_unmatched_keys=1", "audit.max_null_rise=1", force=True)
    assert makers() == ["M1"] * 4
