"""Small logs and configs for tests."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from deltalake import DeltaTable

from pipelines.config import load_config

DAY = date(2026, 3, 4)
ROLES = {"user": "user", "item": "item", "label": "click", "time": "time"}


def write_config(folder: Path, log: dict | None = None, **sections) -> Path:
    document = {"warehouse": "warehouse", "log": {"path": "log.csv", **ROLES, **(log or {})}}
    folder.mkdir(exist_ok=True)
    (folder / "dib.yaml").write_text(yaml.safe_dump(document | sections))
    return folder / "dib.yaml"


def make_config(folder: Path, log: dict | None = None, **sections):
    return load_config(write_config(folder, log, **sections))


def click_log(rows: int = 2400, seed: int = 0) -> pd.DataFrame:
    """Four days up to DAY. Even items are liked, and attention falls with the slot."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(
        {
            "time": pd.Timestamp("2026-03-01")
            + pd.to_timedelta(rng.choice(4 * 86400, rows, False), "s"),
            "user": rng.integers(30, size=rows),
            "item": rng.integers(20, size=rows),
            "slot": rng.integers(1, 4, rows),
            "random": rng.random(rows) < 0.15,
            "device": rng.choice(["phone", "tablet", None], rows),
            "price": rng.lognormal(size=rows).round(2),
            "tags": rng.choice(["a", "a,b", "c,b,d", ""], rows),
        }
    )
    log["click"] = (rng.random(rows) < np.where(log.item % 2, 0.15, 0.85) / log.slot).astype(int)
    return log


def table(folder: Path, name: str, *order: str) -> pd.DataFrame:
    """Read with the `deltalake` package, as a consumer outside Spark would."""
    frame = DeltaTable(folder / "warehouse" / name).to_pyarrow_table().to_pandas()
    return frame.sort_values(list(order)).reset_index(drop=True) if order else frame


def versions(folder: Path) -> dict[str, int]:
    logs = (folder / "warehouse").glob("*/_delta_log")
    return {log.parent.name: DeltaTable(log.parent).version() for log in logs}
