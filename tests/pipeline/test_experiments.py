import numpy as np
import pytest
from scipy.stats import ttest_1samp, ttest_rel

from pipelines.cli import main
from pipelines.tools.experiments.summary import summarise
from tests.pipeline.logs import DAY, write_config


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
