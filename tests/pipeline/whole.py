"""A whole run's config, and how tests start one."""

import pytest

from pipelines import nightly
from pipelines.cli import main
from pipelines.config import load_config
from tests.pipeline.logs import DAY, table, write_config

LOG = {"position": "slot", "uniform": "random", "context": "device", "ranker_score": "price - slot"}
SECTIONS = {
    "fields": {"categorical": ["device"], "numeric": ["price"], "multi": ["tags"]},
    "train": {"workers": 2, "epochs": 3, "shard_table": True, "checkpoint_seconds": 1},
    "spark": {"hadoop.fs.s3a.secret.key": "not-for-tables"},
}


def run(folder, *overrides, until="score", republish=False):
    nightly.run(load_config(folder / "dib.yaml", overrides), DAY, until, republish=republish)
    return table(folder, "predictions", "event_id")


def build(folder, log, until=None):
    write_config(folder, LOG, **SECTIONS)
    log.to_csv(folder / "log.csv", index=False)
    nightly.run(load_config(folder / "dib.yaml"), DAY, until)


def dib(command, folder, *arguments):
    """The exit status."""
    with pytest.raises(SystemExit) as exit:
        main([command, "--conf", str(folder / "dib.yaml"), *map(str, arguments)])
    return exit.value.code


def as_requests(folder, log, scorer):
    """The day's rows of a `click_log` in the order of time, as serving would put them together."""
    rows = log[log.time.dt.date == DAY].sort_values("time")
    rows = rows.rename(columns={"user": "user_id", "item": "item_id", "time": "event_time"})
    rows = rows.astype({"user_id": str, "item_id": str}).reset_index(drop=True)
    for name, key in sorted(scorer.manifest["tables"].items(), key=lambda pair: len(pair[1])):
        found = table(folder, name).query("event_date == @DAY").drop(columns="event_date")
        rows = rows.merge(found, "left", key, validate="many_to_one")
    return rows
