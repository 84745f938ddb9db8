"""docs/revenue.md, run as it stands, and what a shop does next."""

import re
import shlex
import shutil
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest
import yaml

from benchmarks.shop import PAGE, documented_config, read
from benchmarks.shop_world import Shop
from dib import DibError, Project
from dib_serving.scorer import Scorer
from pipelines.cli import main
from tests.pipeline.logs import table, versions

SHOP = Shop(20_000)
DAY, ITEMS = SHOP.last_day.date(), SHOP.items
SCORES = ["score", "score_purchase", "score_revenue"]
TODAY = SHOP.log[SHOP.log.time >= SHOP.last_day].sort_values(["time", "slot"], ignore_index=True)


@pytest.fixture(scope="module")
def shop(shared_spark, tmp_path_factory):
    SHOP.write(folder := tmp_path_factory.mktemp("shop"))
    (folder / "shop.yaml").write_text(yaml.safe_dump(documented_config()))
    TODAY[["time", "slot", "customer", "sku", "query"]].to_csv(
        folder / "candidates.csv", index=False
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for command in re.findall(r"^    dib (.+)", PAGE.read_text(), re.MULTILINE):
            with pytest.raises(SystemExit, match="0"):
                main(shlex.split(command))
    return folder


def test_lists_are_in_stock_capped_and_in_the_order_of_revenue(shop):
    fallback = table(shop, "fallback_recommendations", "rank").query("policy == 'model'")
    lists = pd.concat([table(shop, "recommendations", "rank"), fallback.assign(user_id="nobody")])
    lists = lists.assign(sku=lists.item_id.astype(int)).merge(ITEMS, on="sku")
    assert lists.user_id.nunique() == len(SHOP.user_traits) + 1
    assert lists.in_stock.all() and lists.is_new.any()
    assert lists.groupby(["user_id", "seller"]).size().max() == 2
    assert (lists.groupby("user_id").adjusted_score.diff().dropna() <= 1e-5).all()
    assert list(lists.adjusted_score) == pytest.approx(list(lists.score_purchase * lists.price))
    assert (lists.score_purchase < lists.score).all()


def test_orders_are_stored_and_judged(shop):
    outcomes, orders = table(shop, "outcomes"), pd.read_csv(shop / "orders.csv")
    assert outcomes.query("outcome == 'revenue'").value.sum() == pytest.approx(orders.paid.sum())
    metrics = table(shop, "metrics").set_index(["slice", "metric"]).value
    assert metrics["all", "purchase_maturity"] == pytest.approx(2 / 3 / 7**0.5, abs=0.08)
    assert {"revenue_calibration", "purchase_auc"} < set(metrics["all"].index)
    assert "revenue_lift" in metrics["lists"]
    gain = metrics["all", "catalogue_recall@20"] - metrics["all", "most_popular_recall@20"]
    assert metrics["all", "recall_over_most_popular@20"] == pytest.approx(gain)


def test_predict_and_the_scorer_equal_predictions(shop):
    expected = table(shop, "predictions", "event_time", "position")[SCORES].to_numpy()
    predicted = read(shop / "scores").astype({"slot": int}).sort_values(["time", "slot"])
    assert predicted[SCORES].to_numpy() == pytest.approx(expected, rel=1e-6)

    scorer = Scorer(Project(shop / "shop.yaml").export(DAY))
    rows = TODAY.rename(columns={"customer": "user_id", "sku": "item_id", "time": "event_time"})
    rows = rows.astype({"user_id": str, "item_id": str})
    for name, key in scorer.manifest["tables"].items():
        rows = rows.merge(table(shop, name).drop(columns="event_date"), "left", key)
    assert pd.DataFrame(scorer.scores(rows))[SCORES].to_numpy() == pytest.approx(expected, rel=1e-4)


def test_predict_takes_the_catalogs_tables_and_overwrites_no_other_data(shop, spark):
    project = Project(shop / "shop.yaml")
    spark.sql(f"CREATE SCHEMA shop LOCATION '{shop}/catalog'")
    rows = [(1, 2, "boots", 0.5), (None, 9999, None, 0.1)]
    spark.createDataFrame(
        rows, "user_id int, item_id int, query string, score double"
    ).write.saveAsTable("shop.asked")
    for _ in range(2):
        assert project.predict(DAY, "shop.asked", "shop.answered") == 2
    assert sorted(row.input_score for row in spark.table("shop.answered").collect()) == [
        "0.1",
        "0.5",
    ]
    for taken in ("shop.asked", shop / "warehouse/predictions", shop / "orders.csv"):
        with pytest.raises(DibError, match="holds other data"):
            project.predict(DAY, "shop.asked", taken)
    with pytest.raises(DibError, match="has no column query"):
        project.predict(DAY, shop / "orders.csv", shop / "unwritten")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("recommend.where=in_stok", "did you mean 'in_stock'"),
        ("recommend.objective=score * lenth(title)", "Spark has no function 'lenth'"),
        ("outcomes.seen={value: clickd}", "did you mean 'clicked'"),
        ("outcomes.purchase.log.time=when", "outcomes.purchase.log.time: "),
        ("train.method=bpr", "cannot learn `outcomes`"),
    ],
)
def test_a_mistake_stops_the_run_before_any_stage(shop, override, message):
    before = versions(shop)
    with pytest.raises(DibError, match=message):
        Project(shop / "shop.yaml", override).run(DAY + timedelta(1), "recommend")
    assert versions(shop) | {"runs": 0} == before | {"runs": 0}


def test_an_outcome_is_added_after_the_old_files_have_gone(shop, tmp_path):
    folder = shutil.copytree(shop, tmp_path / "shop")
    views, orders = pd.read_parquet(folder / "views.parquet"), pd.read_csv(folder / "orders.csv")
    views[views.time >= SHOP.last_day].to_parquet(folder / "views.parquet")
    stray = orders.sort_values("ordered_at")[3:4]
    pd.concat([stray, orders[orders.ordered_at >= "2026-03-15"]]).to_csv(
        folder / "orders.csv", index=False
    )
    added = "outcomes.searched={value: clicked AND query <> '', after: click}"
    project = Project(
        folder / "shop.yaml",
        added,
        "recommend.explore=0.1",
        "recommend.where=in_stock AND title NOT LIKE 'Red %'",
        "recommend.objective=CASE WHEN price < 60 THEN score_revenue END",
        "train.weight=1 + random",
    )
    project.run(DAY + timedelta(1), "recommend")

    before, after = (
        table(each, "outcomes").groupby("outcome").value.sum() for each in (shop, folder)
    )
    assert after["revenue"] == pytest.approx(before["revenue"])
    assert after["searched"] == (views.clicked & (views["query"] != "")).sum()
    assert after["_weight"] == 2 * views.random.sum()
    lists = table(folder, "recommendations").query("event_date > @DAY")
    assert lists.explored.mean() == pytest.approx(0.1, abs=0.03)
    assert (
        lists.propensity[~lists.explored.astype(bool)].min() > 0.9
        and lists.score_searched.notna().all()
    )
    listed = ITEMS.iloc[lists.item_id.astype(int)]
    assert listed.in_stock.all() and not listed.title.str.startswith("Red").any()
    assert ITEMS.price[lists.ranked_item_id.astype(int)].max() < 60 < listed.price.max()
    assert set(project.status().query("stage == 'outcomes'").state) == {"ok"}
    with pytest.raises(DibError, match="give it a new name"):
        Project(folder / "shop.yaml", "outcomes.revenue.value=100 * paid").run(DAY, "outcomes")
    Project(folder / "shop.yaml", "outcomes=null", "train.weight=2", "recommend=null").run(
        DAY, "outcomes"
    )
    kept = table(folder, "outcomes").query("outcome == 'revenue'")
    assert kept.value.sum() == pytest.approx(before["revenue"])


def test_init_proposes_the_kinds_and_the_outcomes(shop, tmp_path):
    SHOP.log.drop(columns="ordered_at").to_csv(tmp_path / "views.csv", index=False)
    files, out = (tmp_path / "views.csv", shop / "items.parquet"), tmp_path / "dib.yaml"
    project = Project.init(*files, out=out, user="customer", item="sku")
    assert (project.config.fields.vector, project.config.fields.text) == (
        ["embedding"],
        ["query", "title"],
    )
    out.write_text(re.sub(r"(?m)^# (outcomes:|  \w+: \{)", r"\1", out.read_text()))
    outcomes = Project(out).config.outcomes
    assert {name: (o.after, o.kind) for name, o in outcomes.items()} == {
        "bought": ("click", "flag"),
        "paid": ("bought", "amount"),
    }
    assert Project(out).check() == []


def test_two_ranks_continue_a_model_with_heads_and_the_tools_take_it(shop, tmp_path):
    folder = shutil.copytree(shop, tmp_path / "shop")
    settings = "train={workers: 2, shard_table: true, full_every_days: 30, epochs: 2}"
    project = Project(folder / "shop.yaml", settings)
    project.backfill(DAY - timedelta(1), DAY, "score")
    assert table(folder, "models").query("event_date == @DAY").continued.any()
    predictions = table(folder, "predictions").query("event_date == @DAY")
    assert predictions.expected_purchase.sum() == pytest.approx(TODAY.bought.sum(), rel=0.5)
    assert Path(project.report(DAY)).stat().st_size
    assert len(project.compare(DAY, ["bpr"], "dib", seeds=2))
