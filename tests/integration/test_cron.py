"""conf/crontab's nightly lines, run as cron runs them."""

import os
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from tests.conftest import QUICK_SPARK
from tests.integration.conftest import CHECKOUT, TINY, run, zone_where_it_is
from tests.pipeline.logs import DAY, click_log, table, write_config


def test_the_nightly_lines_build_yesterday_and_the_lists_of_today(tmp_path):
    folder, zone = tmp_path / "it's a folder", zone_where_it_is(2)
    today = datetime.now(ZoneInfo(zone)).date()
    yesterday = today - timedelta(1)
    config = write_config(folder, {"position": "slot"}, **TINY, spark=QUICK_SPARK, timezone=zone)
    log = click_log(600)
    log.assign(time=log.time + (yesterday - DAY)).to_csv(folder / "log.csv", index=False)

    crontab = (CHECKOUT / "conf/crontab").read_text()
    variables = {"HOME": os.environ["HOME"], "PATH": "/usr/bin:/bin"}
    variables |= dict(re.findall(r"^(\w+)=(.*)", crontab, re.MULTILINE))
    variables |= {"DIB": str(CHECKOUT), "CONF": str(config), "LOG": str(folder / "dib.log")}
    lines = re.findall(r"^0 \* \* \* \* (.*)", crontab, re.MULTILINE)
    for hour in (1, 2, 3):
        assert (folder / "warehouse").exists() == (hour == 3)
        variables["ZONE"] = zone_where_it_is(hour)
        for line in lines:
            command = re.split(r"(?<!\\)%", line)[0].replace(r"\%", "%")
            assert run("/bin/sh", "-c", command, env=variables, cwd=tmp_path) == ""

    assert set(table(folder, "metrics").event_date) == {yesterday}
    assert set(table(folder, "recommendations").event_date) == {yesterday, today}
