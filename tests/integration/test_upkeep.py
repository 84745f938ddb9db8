import json
from datetime import timedelta

import pytest
from deltalake import DeltaTable

from pipelines import nightly
from pipelines.state import open_models
from pipelines.tools.operations.backfill import backfill
from pipelines.tools.operations.expiry import expire
from pipelines.tools.operations.export import export
from pipelines.tools.operations.maintain import maintain
from tests.pipeline.logs import DAY, click_log, make_config, table, versions


def test_a_vacuum_spares_only_what_the_model_in_service_was_trained_on(spark, tmp_path):
    def rows(name, version):
        return len(DeltaTable(tmp_path / "warehouse" / name, version).to_pyarrow_table())

    log, fields = click_log(600), {"counter_windows": [], "recent_clicks": 0}
    config = make_config(tmp_path, fields=fields, train={"epochs": 1})
    for count, until in ((500, "score"), (600, "features")):
        log[:count].to_csv(tmp_path / "log.csv", index=False)
        nightly.run(config, DAY, until)
    maintain(config, keep_hours=0)

    trained_on = json.loads(table(tmp_path, "models").table_versions[0])
    assert (rows("features", trained_on["features"]), rows("events", None)) == (500, 600)
    with pytest.raises(FileNotFoundError):
        rows("events", 0)


def test_old_days_expire_only_when_asked_and_the_kept_ones_stay_up_to_date(spark, tmp_path):
    def days(name):
        return sorted({(day - DAY).days for day in table(tmp_path, name).event_date})

    click_log(600).to_csv(tmp_path / "log.csv", index=False)
    sections = {
        "fields": {"counter_windows": [], "recent_clicks": 0},
        "train": {"epochs": 1, "window_days": 1, "full_every_days": 1},
        "stats": {"window_days": 1},
        "recommend": {"k": 0},
    }
    backfill(config := make_config(tmp_path, **sections), DAY - timedelta(2), DAY, "score")
    export(config, DAY - timedelta(2))
    expire(config, open_models(config))
    assert days("predictions") == days("models") == [-2, -1, 0]

    maintain(config := make_config(tmp_path, keep_days=1, **sections))
    assert days("predictions") == days("models") == [-1, 0]
    assert (days("features"), days("item_features")) == ([-2, -1, 0], [])
    stored = {folder.name for folder in tmp_path.glob("warehouse/model_files/*")}
    assert stored == set(table(tmp_path, "models").model_id)
    assert not list(tmp_path.glob("warehouse/serving/*"))
    before = versions(tmp_path)
    backfill(config, DAY - timedelta(1), DAY, "score")
    assert versions(tmp_path) == before
