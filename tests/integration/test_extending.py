"""The two examples of docs/architecture.md, added to a copy of the source and run."""

import os
import re
import shutil
import sys

from tests.integration.conftest import CHECKOUT, QUICK_JAVA, run
from tests.pipeline.logs import DAY, click_log, table, write_config

SCORE = """if True:
    import sys
    from dib_serving.scorer import Scorer
    rows = {"item_id": [1] * 3, "brand": ["acme", "ACME", "other"]}
    print(*Scorer(sys.argv[1]).score(rows, {"user_id": 1}))
"""


def test_a_kind_is_one_file_and_a_stage_is_one_package_and_one_line(tmp_path):
    source = tmp_path / "source"
    for package in ("dib_model", "dib_serving", "pipelines"):
        shutil.copytree(CHECKOUT / package, source / package)
    page = (CHECKOUT / "docs/architecture.md").read_text()
    for path, code in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", page, re.DOTALL):
        (source / path).parent.mkdir(exist_ok=True)
        (source / path).write_text(code)
    listed = source / "pipelines/stages/__init__.py"
    line = re.search(r'^    "volume": .*\n', page, re.MULTILINE)[0]
    listed.write_text(listed.read_text().replace('    "export": ', f'{line}    "export": '))

    log = click_log(600).assign(brand=lambda rows: rows.click.map({1: "Acme", 0: "other"}))
    log.to_csv(tmp_path / "log.csv", index=False)
    fields = {"caseless": ["brand"], "counter_windows": [], "recent_clicks": 0, "time": []}
    conf = write_config(tmp_path, fields=fields, train={"epochs": 1}, recommend={"k": 0})
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYSPARK_GATEWAY")}
    variables |= {"PYTHONPATH": str(source), "JAVA_TOOL_OPTIONS": QUICK_JAVA}

    def python(*arguments):
        return run(sys.executable, "-c", *arguments, env=variables, cwd=source)

    dib = "from pipelines.cli import main; main()"
    python(dib, "run", "--conf", conf, "--date", str(DAY))
    assert "volume: up to date" in python(dib, "volume", "--conf", conf, "--date", str(DAY))
    assert list(table(tmp_path, "volume")["count"]) == [sum(log.time.dt.date == DAY)]
    assert set(table(tmp_path, "features").brand) == {"acme", "other"}
    folder = python(dib, "export", "--conf", conf, "--date", str(DAY)).splitlines()[-1]
    lower, upper, other = python(SCORE, folder).split()[-3:]
    assert lower == upper != other
