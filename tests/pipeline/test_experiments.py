import numpy as np
import pytest
from scipy.stats import t, ttest_1samp, ttest_rel

from pipelines import nightly
from pipelines.cli import main
from pipelines.config import load_config
from pipelines.experiments.summary import summarise
from tests.pipeline.logs import DAY, click_log, table, write_config


def dib(*arguments):
    with pytest.raises(SystemExit) as exit:
        main([*map(str, arguments), "--date", str(DAY)])
    return exit.value.code


def test_intervals_equal_scipys():
    own, plain = np.random.default_rng(0).random((2, 5))
    (row,) = summarise(*([{("all", "auc"): value} for value in side] for side in (own, plain)))
    assert row["mean"] + row["margin"] == pytest.approx(
        ttest_1samp(own, 0).confidence_interval()[1]
    )
    low = ttest_rel(own, plain).confidence_interval()[0]
    assert row["difference"] - row["difference_margin"] == pytest.approx(low)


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
    assert not (tmp_path / "warehouse/predictions").exists()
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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "--methods", "dib,nope"], "not 'nope'"),
        (["compare", "--methods", "bpr-xqad"], "did you mean 'xquad'"),
        (["compare", "--metrics", "ndcg@7"], "unknown metric"),
        (["tune", "--out", "dib.yaml"], "its comments"),
    ],
)
def test_a_wrong_option_is_refused_before_any_work(
    tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert dib(*arguments, "--conf", write_config(tmp_path)) == 1
    assert message in capsys.readouterr().err
