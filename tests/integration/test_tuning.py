import pytest
from scipy.stats import t

from pipelines import nightly
from pipelines.config import load_config
from pipelines.tools.experiments.abtest import abtest
from pipelines.tools.experiments.workbench import workbench
from tests.pipeline.logs import DAY, click_log, table, versions, write_config
from tests.pipeline.test_experiments import dib


def test_tune_resumes_and_compare_reports_what_a_run_would(spark, tmp_path, capsys):
    click_log(600).to_csv(tmp_path / "log.csv", index=False)
    fields = {"counter_windows": [], "recent_clicks": 0}
    conf = write_config(
        tmp_path,
        {"uniform": "random"},
        fields=fields,
        train={"epochs": 2},
        recommend={"exclude": "none", "k": 5},
    )
    tuned = tmp_path / "tuned.yaml"
    for trials in (2, 3):
        assert dib("tune", "--conf", conf, "--trials", trials, "--out", tuned) == 0
    trials = table(tmp_path, "trials", "number")
    assert list(trials.number) == [0, 1, 2]

    assert dib("compare", "--conf", tuned, "--methods", "dib,most_pop-a", "--seeds", 2) == 0
    assert "dcn_v2 on the uniform slice" in capsys.readouterr().out
    assert set(versions(tmp_path)) == {"trials", "comparisons"}
    assert not any((tmp_path / "warehouse/_exports").iterdir())

    nightly.run(load_config(tuned), DAY)
    assert table(tmp_path, "models").validation_logloss[0] == trials.validation_logloss.min()
    # Two seeds lie on either side of their mean, at a known share of the margin.
    ran = table(tmp_path, "metrics").merge(
        table(tmp_path, "comparisons").query("method == 'dib'"), on=["slice", "metric"]
    )
    assert {"logloss", "catalogue_ndcg@5", "gini"} < set(ran.metric)
    assert list(abs(ran.value - ran["mean"])) == pytest.approx(
        list(ran.margin / t.ppf(0.975, 1)), abs=1e-9
    )
    chosen = "slice == 'uniform' and metric == 'logloss'"
    compared = table(tmp_path, "comparisons").query(chosen).set_index("method")
    assert compared.margin.dib > 0
    assert compared.difference.dib == pytest.approx(compared["mean"].dib - compared["mean"].plain)


def test_an_experiment_writes_no_production_table_and_still_has_rotated_days(spark, tmp_path):
    log = click_log(600)
    (tmp_path / "log").mkdir()
    for day, rows in log.groupby(log.time.dt.date):
        rows.to_csv(tmp_path / f"log/{day}.csv", index=False)
    conf = write_config(tmp_path, {"path": "log"}, fields={"counter_windows": [1]})
    nightly.run(load_config(conf), DAY, "features")
    before = versions(tmp_path)
    with workbench(load_config(conf), DAY) as bench:
        assert bench.run.warehouse.path("features") == str(tmp_path / "warehouse/features")

    (tmp_path / "log/2026-03-01.csv").unlink()
    click_log(1, seed=1).assign(time="2026-03-03 12:00:00").to_csv(
        tmp_path / "log/late.csv", index=False
    )
    other = ["--set", "fields.categorical=[device]", "--set", "stats.trend=0"]
    with workbench(load_config(conf, other[1::2]), DAY) as bench:
        assert "device" in bench.run.warehouse.read("features").columns
        assert bench.training(bench.config.train).totals.rows == 1 + sum(log.time.dt.date < DAY)
    readout = abtest(load_config(conf, ["log.label=price > 1"]), "device", control="phone")
    assert readout.lifts.query("day == 'overall'").click_rate.min() > 0.4
    assert versions(tmp_path) == before
    assert dib("compare", "--conf", conf, "--seeds", 2, "--set", "train.epochs=1", *other) == 0
    assert versions(tmp_path) == before | {"comparisons": 0}
    assert not any((tmp_path / "warehouse/_exports").iterdir())
