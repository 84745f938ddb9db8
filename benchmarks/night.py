"""A first `dib run` and the next night's, while a Delta log and a table of users grow."""

import tempfile
from datetime import timedelta
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml
from deltalake import write_deltalake

from benchmarks.scale import timed
from benchmarks.skewed_log import LAST_DAY, write_log

DAYS = 30  # a default window, the first run's day, and the night's
ROWS_A_USER, NEW_USERS = 6, 0.01


def measure(rows: int, fields: int) -> dict[str, float]:
    """Every setting but the sources and the fields is at its default. `ratio` is the first run's
    time over the night's."""
    with tempfile.TemporaryDirectory() as name:
        folder, users = Path(name), rows // ROWS_A_USER
        path = write_log(folder, rows, fields, DAYS, users)
        config = yaml.safe_load(path.read_text())
        config = {key: config[key] for key in ("warehouse", "log", "dimensions", "fields")}
        config["log"]["path"], config["dimensions"][0]["path"] = "delta_log", "delta_users"
        path.write_text(yaml.safe_dump(config))
        is_new = pc.field("user_id") >= int((1 - NEW_USERS) * users)

        def arrive(ages: range, joining: pc.Expression) -> None:
            for age in ages:
                day = pq.read_table(sorted(folder.glob(f"log/{age}-*")))
                write_deltalake(folder / "delta_log", day, mode="append")
            joined = pq.read_table(folder / "user", filters=joining)
            write_deltalake(folder / "delta_users", joined, mode="append")

        arrive(range(DAYS - 1, 0, -1), ~is_new)
        first = timed("run", "--conf", path, "--date", LAST_DAY - timedelta(1))
        arrive(range(1), is_new)
        night = timed("run", "--conf", path, "--date", LAST_DAY)
        status = timed("status", "--conf", path)
    return {
        **{f"first_{name}": value for name, value in first.items()},
        **{f"night_{name}": value for name, value in night.items()},
        "status_seconds": status["seconds"],
        "ratio": first["seconds"] / night["seconds"],
    }
