from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from pipelines.cli import main
from pipelines.config import load_config
from pipelines.stages.features.declared import declared_fields
from pipelines.tools.onboarding.attention import differences
from tests.pipeline.logs import click_log, write_config
from tests.pipeline.whole import dib

KUAIRAND = Path(__file__).parents[3] / "shared/data/kuairand"
pytestmark = pytest.mark.usefixtures("spark")


def init(folder, *arguments):
    """The config, or None."""
    with pytest.raises(SystemExit) as exit:
        main(["init", *map(str, arguments), "--out", str(folder / "dib.yaml")])
    if exit.value.code:
        return None
    declared_fields(load_config(folder / "dib.yaml"))
    return yaml.safe_load((folder / "dib.yaml").read_text())


def test_a_strangers_files_get_a_config_that_passes_the_check(tmp_path, capsys):
    log, rng = click_log(), np.random.default_rng(0)
    log = log.assign(
        time=(log.time + pd.Timedelta(days=20)).dt.strftime("%d.%m.%Y %H:%M:%S"),
        seconds=(rng.random(len(log)) + 2 * log.click).round(2),
        paid=log.click * (rng.random(len(log)) < 0.1),
        isLiked=rng.integers(2, size=len(log)),
        token=[f"t{n}" for n in log.index],
        click=log.click.map({0: "no", 1: "yes"}),
    ).rename(columns={"user": "Customer-ID", "item": "SKU", "time": "Shown At", "device": "no"})
    (tmp_path / "log.csv").write_text("March\n\n" + log.to_csv(sep=";", decimal=","))
    items = pd.DataFrame({"product_id": range(20), "price": np.arange(20) / 4, "click_count": 3})
    items.assign(brand=items.index % 3).to_parquet(tmp_path / "items.parquet")

    config = init(tmp_path, tmp_path / "log.csv", tmp_path / "items.parquet")
    assert config["log"].pop("time_format").startswith("d.M.yyyy")
    assert config["log"] == {
        "path": "log.csv",
        "user": "customer_id",
        "item": "sku",
        "label": "click",
        "time": "shown_at",
        "position": "slot",
        "uniform": "random",
    }
    assert config["dimensions"] == [
        {"path": "items.parquet", "key": "product_id", "log_key": "sku", "prefix": "items_"}
    ]
    assert config["fields"] == {
        "categorical": ["no", "items_brand"],
        "numeric": ["price", "items_price"],
        "multi": ["tags"],
    }
    told = capsys.readouterr().out
    assert "seconds looks like an outcome" in told and "paid looks like an outcome" in told
    assert "--date 2026-03-24" in told
    assert dib("check", tmp_path) == 0
    assert init(tmp_path, tmp_path / "log.csv") is None


def test_what_is_unclear_is_named_with_its_flag(tmp_path, capsys):
    rows = [f"{n % 5},{n % 7},{n % 3 + 3},04/03/2026 10:0{n % 9}" for n in range(60)]
    (log := tmp_path / "log.csv").write_text("\n".join(["ad_id,creative_id,Star Rating,ts", *rows]))
    assert init(tmp_path, log) is None
    error = capsys.readouterr().err
    assert "the item could be ad_id, creative_id; name it with --item" in error
    assert "day and month could be swapped; give --time-format" in error
    (tmp_path / "sheet.csv").write_text("item,click,time\na,1,46092.33\n")
    assert init(tmp_path, tmp_path / "sheet.csv") is None
    assert "time has times like '46092.33'" in capsys.readouterr().err
    config = init(tmp_path, log, "--item", "AD ID", "--time-format", "dd/MM/yyyy HH:mm")
    assert config["log"] == {"path": "log.csv", "item": "ad_id", "label": "`Star Rating` > 3"}
    assert "has a single day" in capsys.readouterr().out


def test_a_label_that_is_an_expression_still_shows_the_outcomes(tmp_path, capsys):
    log = click_log(600)
    log = log.assign(date=log.time.dt.date, signup_time=log.time, max_bid=log.price)
    log = log.assign(stars=log.click + 1, lingered=log.click * 9)[
        ["date", "signup_time", "item", "max_bid", "stars", "lingered"]
    ]
    (tmp_path / "log").mkdir()
    for day, rows in log.rename(columns={"stars": "grade"}).groupby("date"):
        rows.to_csv(tmp_path / f"log/{day}.csv", index=False)
    assert init(tmp_path, tmp_path / "log", "--label", "grade") is None
    assert "grade runs from 1 to 2" in capsys.readouterr().err
    config = init(tmp_path, tmp_path / "log", "--label", "grade - 1")
    assert (config["log"]["time"], config["log"]["label"]) == ("date", "grade - 1")
    assert config["fields"] == {"categorical": [], "numeric": ["max_bid"], "multi": []}


@pytest.mark.skipif(not KUAIRAND.exists(), reason="needs KuaiRand")
def test_kuairands_outcomes_are_no_fields(tmp_path):
    config = init(tmp_path, *sorted(KUAIRAND.glob("*.csv")))
    roles = {"user": "user_id", "item": "video_id", "label": "is_click", "time": "time_ms"}
    assert config["log"].items() > roles.items()
    assert [dimension["key"] for dimension in config["dimensions"]] == ["user_id", "video_id"]
    logged = set(pd.read_csv(next(KUAIRAND.glob("log*")), nrows=0))
    assert logged & set().union(*config["fields"].values()) == {"tab", "hourmin", "duration_ms"}
    assert config["fields"]["multi"] == ["tag"]


def test_the_check_tells_all_problems_at_once_and_writes_nothing(tmp_path, capsys):
    log = click_log(200).assign(p=lambda rows: rows.slot / 2, click=0)
    log.loc[0, "tags"], log.loc[0, "p"] = "a," * 10_001, 0.5
    log.loc[1, "device"] = "x" * (10**6 + 1)
    log[::-1].to_parquet(tmp_path / "log.parquet")
    (tmp_path / "users.csv").write_text("user,plan\n1,free\n1,paid\n")
    (tmp_path / "items.csv").write_text("item,colour\ni1,red\n")
    write_config(
        tmp_path,
        {"path": "log.parquet", "propensity": "p", "position": "slots"},
        dimensions=[{"path": f"{name}s.csv", "key": name} for name in ("user", "item")],
        fields={
            "categorical": ["plan", "colour", "prise"],
            "numeric": ["device"],
            "multi": ["tags"],
        },
        train={"workers": 3},
    )
    before = sorted(tmp_path.iterdir())
    assert dib("check", tmp_path) == 1
    told = capsys.readouterr().out
    for problem in (
        "train.workers is 3",
        "has no column 'slots'; did you mean 'slot'",
        "log.parquet, p is '1.5': propensity is not in (0, 1]",
        "device has a value of over 1,000,000 bytes",
        "have label 0",
        "values of device, such as 'phone', are not clearly numbers",
        "are lists of over 10,000",
        "the column 'prise'; did you mean 'price'",
        "users.csv has rows that disagree for user 1",
        "items.csv matches no event",
    ):
        assert problem in told
    assert sorted(tmp_path.iterdir()) == before


def shelves(slopes=(1, 1), bases=(1, 1), levels=(1, 1), slates=1500):
    """Slates of five on two shelves, each with its own attention."""
    rng = np.random.default_rng(0)
    shelf, depth = rng.integers(2, size=slates).repeat(5), np.tile(np.arange(5), slates)
    seen = np.take(levels, shelf) * (depth + 1.0) ** -np.take(slopes, shelf)
    seconds = rng.integers(3 * 86400, size=slates).repeat(5)
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2026-03-01") + pd.to_timedelta(seconds, "s"),
            "request_id": np.arange(slates).repeat(5),
            "user": rng.integers(99, size=slates).repeat(5),
            "item": rng.integers(30, size=5 * slates),
            "slot": depth + np.take(bases, shelf),
            "shelf": np.take(["top", "side"], shelf),
            "colour": rng.choice(["red", "blue"], 5 * slates),
            "click": (rng.random(5 * slates) < seen / 2).astype(int),
        }
    )


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ({}, None),
        ({"slopes": (1.2, 0.3)}, "clicks fall faster down the page for 'top' than 'side'"),
        ({"bases": (0, 1)}, "positions start at 0 for 'top', and at 1 for 'side'"),
        ({"levels": (1, 0.4)}, "times the clicks for 'top' as for 'side'"),
    ],
)
def test_values_that_differ_in_attention_are_found(log, expected):
    rows = shelves(**log)
    found = dict(differences(rows, ["shelf", "colour"], rows.click, rows.slot))
    assert list(found) == ["shelf"] * bool(expected)
    assert not expected or expected in found["shelf"]


def test_init_proposes_the_request_and_the_context_and_check_misses_the_context(tmp_path, capsys):
    shelves(slopes=(1.2, 0.3)).to_csv(tmp_path / "log.csv", index=False)
    config = init(tmp_path, tmp_path / "log.csv")
    assert (config["log"]["request"], config["log"]["context"]) == ("request_id", ["shelf"])
    for overrides, is_advised in (([], False), (["--set", "log.context=[]"], True)):
        capsys.readouterr()
        assert dib("check", tmp_path, *overrides) == 0
        assert ("fall faster" in capsys.readouterr().out) == is_advised
