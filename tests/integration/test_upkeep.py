import json

import pytest
from deltalake import DeltaTable

from pipelines import nightly
from pipelines.tools.operations.maintain import maintain
from tests.pipeline.logs import DAY, click_log, make_config, table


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
