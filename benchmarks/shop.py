"""Lists ranked by expected revenue in a simulated shop, against what takes several warehouses."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from deltalake import DeltaTable

from benchmarks.scale import timed
from benchmarks.shop_world import CATEGORIES, Shop

PAGE = Path(__file__).parents[1] / "docs/revenue.md"
JUDGED_USERS, K = 500, 20


def documented_config() -> dict:
    """Return the config that the page on revenue builds up."""
    blocks = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)
    return yaml.safe_load("".join(blocks[:3]))


def read(path: Path) -> pd.DataFrame:
    return DeltaTable(path).to_pyarrow_table().to_pandas()


def measure(rows: int, seed: int) -> dict[str, float]:
    shop, config = Shop(rows, seed=seed), documented_config()
    day, items = shop.last_day.date(), shop.items
    users = pd.DataFrame({"customer": range(min(JUDGED_USERS, len(shop.user_traits)))})
    pairs = users.merge(items[["sku"]], how="cross").assign(query=None)
    searches = pd.DataFrame({"customer": 0, "query": CATEGORIES}).merge(items[["sku"]], how="cross")
    clicks_only = {key: config[key] for key in config.keys() - {"outcomes", "recommend"}}
    results = {}
    with tempfile.TemporaryDirectory() as name:
        shop.write(folder := Path(name))
        pd.concat([pairs, searches]).to_csv(folder / "candidates.csv", index=False)
        # The separate models get the same purchases: those that are known when the day begins.
        known = shop.log.assign(bought=shop.log.ordered_at < shop.last_day)
        known.drop(columns=["paid", "ordered_at"]).to_csv(folder / "purchases.csv", index=False)
        purchases = config["log"] | {"path": "purchases.csv", "label": "bought"}

        def scores(title: str, command: str, settings: dict) -> pd.DataFrame:
            """Run the command into a warehouse of its own, and score the candidates."""
            (path := folder / f"{title}.yaml").write_text(
                yaml.safe_dump(settings | {"warehouse": title})
            )
            given, output = ("--conf", path, "--date", day), folder / f"{title}_scores"
            results.update({f"{title}_{k}": v for k, v in timed(command, *given).items()})
            files = "--input", folder / "candidates.csv", "--output", output
            results[f"{title}_predict_seconds"] = timed("predict", *given, *files)["seconds"]
            scored = read(output).astype({"customer": int, "sku": int}).fillna({"query": ""})
            return scored.sort_values(["query", "customer", "sku"], ignore_index=True)

        clicks, joint = scores("clicks", "run", clicks_only), scores("joint", "run", config)
        direct = scores("purchases", "score", clicks_only | {"log": purchases})
        after_click = purchases | {"where": "clicked", "position": None}
        conversion = scores("conversion", "score", clicks_only | {"log": after_click})
        predictions = read(folder / "joint/predictions")

    price = items.price.to_numpy()[joint.sku]
    rankings = {
        "clicks": clicks.score,
        "clicks_times_price": clicks.score * price,
        "click_and_conversion_models": clicks.score * conversion.score * price,
        "purchase_model": direct.score * price,
        "score_purchase_times_price": joint.score_purchase * price,
        "score_revenue": joint.score_revenue,
        "truth": pd.Series(shop.revenue(joint.customer, joint.sku)),
    }
    listed = joint[(joint["query"] == "") & items.in_stock.to_numpy()[joint.sku]]
    for title, ranking in rankings.items():
        top = listed.assign(value=ranking).sort_values("value").groupby("customer").tail(K)
        results[f"revenue_by_{title}"] = shop.revenue(top.customer, top.sku).mean()
    return results | calibration(shop, predictions) | content(shop, joint)


def calibration(shop: Shop, predictions: pd.DataFrame) -> dict[str, float]:
    """Compare the last day's predictions with the true expected outcomes of its clicks."""
    clicks = shop.log[(shop.log.time >= shop.last_day) & shop.log.clicked]
    purchases = shop.conversion(clicks.customer.to_numpy(), clicks.sku.to_numpy())
    revenue = 1.2 * purchases @ shop.items.price.to_numpy()[clicks.sku]
    return {
        "purchase_calibration": predictions.expected_purchase.sum() / purchases.sum(),
        "revenue_calibration": predictions.expected_revenue.sum() / revenue,
    }


def content(shop: Shop, scores: pd.DataFrame) -> dict[str, float]:
    """Measure how the never shown items are ranked, and what a search does for its category."""
    rows = scores.assign(truth=shop.click_logit(scores.customer.to_numpy(), scores.sku.to_numpy()))
    new = rows[(rows["query"] == "") & shop.items.is_new.to_numpy()[rows.sku]][
        ["customer", "sku", "score", "truth"]
    ]
    by_user = (
        new.groupby("customer")[["score", "truth"]].corr("spearman").xs("score", level=1).truth
    )
    by_item = new.groupby("sku").mean()
    own = rows[rows.customer == 0]
    own = own.assign(place=own.groupby("query").score.rank(pct=True))
    is_match = own["query"] == shop.items.category.to_numpy()[own.sku]
    return {
        "new_items_spearman": by_item.score.corr(by_item.truth, "spearman"),
        "new_items_spearman_by_user": float(np.mean(by_user)),
        "searched_category_percentile": own.place[is_match].mean(),
    }
