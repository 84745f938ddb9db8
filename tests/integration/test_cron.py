"""conf/crontab's nightly lines, run as cron runs them."""

import os
import re
from datetime import UTC, datetime, timedelta

from tests.conftest import QUICK_SPARK
from tests.integration.conftest import CHECKOUT, TINY, run
from tests.pipeline.logs import DAY, click_log, table, write_config


def test_the_nightly_lines_build_yesterday_and_the_lists_of_today(tmp_path):
    folder, today = tmp_path / "it's a folder", datetime.now(UTC).date()
    yesterday = today - timedelta(1)
    config = write_config(folder, {"position": "slot"}, **TINY, spark=QUICK_SPARK)
    log = click_log(600)
    log.assign(time=log.time + (yesterday - DAY)).to_csv(folder / "log.csv", index=False)

    crontab = (CHECKOUT / "conf/crontab").read_text()
    variables = {"HOME": os.environ["HOME"], "PATH": "/usr/bin:/bin"}
    variables |= dict(re.findall(r"^(\w+)=(.*)", crontab, re.MULTILINE))
    variables |= {"DIB": str(CHECKOUT), "CONF": str(config), "LOG": str(folder / "dib.log")}
    for line in re.findall(r"^\d+ \d+ \* \* \* (.*)", crontab, re.MULTILINE):
        command = re.split(r"(?<!\\)%", line)[0].replace(r"\%", "%")
        assert run("/bin/sh", "-c", command, env=variables, cwd=tmp_path) == ""

    assert set(table(folder, "metrics").event_date) == {yesterday}
    assert set(table(folder, "recommendations").event_date) == {yesterday, today}
