import json
from pathlib import Path

import pytest

from pipelines.tools.demo import simulate
from pipelines.tools.demo.compare import run_demo
from tests.pipeline.logs import table


def executed(notebook):
    """Its variables. It runs in this process, to share the Spark session."""
    names, path = {}, Path(__file__).parents[2] / f"notebooks/{notebook}.ipynb"
    for cell in json.loads(path.read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    return names


def test_the_demo_and_its_notebooks(spark, tmp_path, monkeypatch):
    fields = simulate.config()["fields"]
    assert 2 + sum(map(len, fields.values())) == 100
    # A few of them, for speed.
    few = simulate.config() | {"fields": {kind: names[::12] for kind, names in fields.items()}}
    monkeypatch.setattr(simulate, "config", lambda: few)
    result = run_demo(tmp_path / "demo", rows=10_000, seed=0)
    assert [column.header for column in result.columns] == [
        "",
        "plain",
        "debiased",
        "best possible",
    ]
    assert table(tmp_path / "demo", "runs").query("stage == 'recommend'").rows_out.item() > 0

    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    names = executed("tour")
    shown = [float(list(column.cells)[1]) for column in result.columns[1:3]]
    assert list(names["auc"].uniform[["plain", "dib"]]) == pytest.approx(shown, abs=1e-3)
    assert (
        "order and in plain training"
        in Path("../demo/warehouse/reports/2026-03-08.html").read_text()
    )
    assert executed("bias")["curve"].examination[5] == pytest.approx(1 / 5, abs=0.1)
    assert executed("methods")["auc"]["mean"]["uniform", "dib"] == pytest.approx(shown[1], abs=0.05)
