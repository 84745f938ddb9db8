"""Writes `warehouse.tar.gz`. Run it with the released dib on the path, and an empty folder."""

import shutil
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from dib import Project

CONFIG = """warehouse: warehouse
log: {path: log.csv, user: user, item: item, label: click, time: time, position: slot}
fields: {categorical: [device], numeric: [price], counter_windows: [2], recent_days: 2}
train: {dim: 4, mlp: [4], cross_rank: 2, epochs: 2}
recommend: {k: 3, exclude: none}
"""

folder, rng, rows = Path(sys.argv[1]), np.random.default_rng(0), 400
log = pd.DataFrame(
    {
        "time": pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(rows) * 863 + 1, "s"),
        "user": rng.integers(10, size=rows),
        "item": rng.integers(8, size=rows),
        "slot": rng.integers(1, 4, rows),
        "device": rng.choice(["phone", "tablet"], rows),
        "price": rng.lognormal(size=rows).round(2),
    }
)
log["click"] = (rng.random(rows) < np.where(log.item % 2, 0.15, 0.85) / log.slot).astype(int)
log.to_csv(folder / "log.csv", index=False)
(folder / "dib.yaml").write_text(CONFIG)
project = Project(folder / "dib.yaml")
project.run(date(2026, 3, 3))
project.export(date(2026, 3, 3))
for checksum in folder.rglob(".*.crc"):
    checksum.unlink()
shutil.make_archive(str(Path(__file__).with_name("warehouse")), "gztar", folder)
