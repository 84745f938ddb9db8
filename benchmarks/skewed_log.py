"""A log of any size and its dimensions. One item has 30% of the rows, and one user 5%."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from numpy.typing import NDArray
from scipy.special import expit

LAST_DAY = date(2026, 3, 8)
FILE_ROWS = 500_000
ITEM_SHARE, USER_SHARE = 0.3, 0.05
SHARES = {"user": 0.43, "item": 0.43, "context": 0.14}  # of the fields


def names(side: str, fields: int) -> list[str]:
    """With the user and the item, `fields` in all. Every fifth is a number."""
    count = round(SHARES[side] * (fields - 2))
    if side == "context":
        count = fields - 2 - sum(len(names(other, fields)) for other in ("user", "item"))
    return [f"{side}_{'n' if number % 5 == 1 else 'c'}{number}" for number in range(count)]


def drawn(side: str, fields: int, rows: int, rng: np.random.Generator) -> dict[str, NDArray]:
    return {
        name: rng.standard_normal(rows).round(3)
        if "_n" in name
        else ((4 + 3 * number) * rng.random(rows, np.float32) ** 2).astype(np.int32)
        for number, name in enumerate(names(side, fields))
    }


def stretches(rows: int) -> Iterator[NDArray]:
    return (np.arange(at, min(at + FILE_ROWS, rows)) for at in range(0, rows, FILE_ROWS))


def write_log(folder: Path, rows: int, fields: int, days: int, users: int, items: int = 0) -> Path:
    """Write the log and its dimensions, and return the path of their config.

    By default there is an item for every hundred rows.
    """
    rng, items = np.random.default_rng(0), items or max(rows // 100, 100)

    def write(table: str, name: object, columns: dict[str, NDArray]) -> None:
        (folder / table).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / table / f"{name}.parquet")

    for side, count in (("user", users), ("item", items)):
        for ids in stretches(count):
            write(side, ids[0], {f"{side}_id": ids} | drawn(side, fields, len(ids), rng))
    appeal = rng.standard_normal(items)
    for age in range(days):
        midnight = datetime.combine(LAST_DAY - timedelta(age), time(), UTC).timestamp()
        for numbers in stretches(rows // days):
            count = len(numbers)
            user = (users * rng.random(count) ** 3).astype(int) * (rng.random(count) > USER_SHARE)
            item = (items * rng.random(count) ** 2).astype(int) * (rng.random(count) > ITEM_SHARE)
            slot = rng.integers(1, 11, count)
            columns = {
                "time_ms": int(midnight) * 1000 + rng.integers(86_400_000, size=count),
                "user_id": user,
                "item_id": item,
                "slot": slot,
                "click": (rng.random(count) < expit(appeal[item]) / slot).astype(np.int32),
            }
            write("log", f"{age}-{numbers[0]}", columns | drawn("context", fields, count, rng))
    # What a retrieval stage would hand over: 100 items each for the most active thousandth.
    asking = np.arange(users // 1000).repeat(100)
    write("candidates", 0, {"user_id": asking, "item_id": rng.integers(items, size=len(asking))})
    path = folder / "dib.yaml"
    path.write_text(yaml.safe_dump(config(fields)))
    return path


def config(fields: int) -> dict:
    every = [name for side in SHARES for name in names(side, fields)]
    ids = {"user": "user_id", "item": "item_id"}
    return {
        "warehouse": "warehouse",
        "log": {"path": "log", **ids, "label": "click", "time": "time_ms", "position": "slot"},
        "dimensions": [{"path": side, "key": key} for side, key in ids.items()],
        "fields": {
            "categorical": [name for name in every if "_n" not in name],
            "numeric": [name for name in every if "_n" in name],
        },
        # The same work for each row, whatever their number.
        "train": {"workers": 2, "epochs": 1, "light_terms_every": 4},
        "recommend": {"candidates": {"path": "candidates", **ids}},
        "spark": {"driver.memory": "3g"},
    }
