import re
from pathlib import Path

from pipelines.engine.ledger import FAILED, Ledger
from pipelines.io.warehouse import Warehouse
from tests.pipeline.logs import DAY, table
from tests.pipeline.whole import dib


def test_the_page_stands_alone_and_the_logs_text_stays_text(spark, copy, capsys):
    assert dib("report", copy, "--date", "2026-03-03") == 1
    assert "there are scores for 2026-03-04" in capsys.readouterr().err
    ledger = Ledger(Warehouse(lambda: spark, str(copy / "warehouse")))
    ledger.mark("ingest", [DAY], FAILED, error="<script>{{ 7 * 7 }}</script>")
    assert dib("report", copy, "--date", DAY) == 0
    page = Path(capsys.readouterr().out.strip()).read_text()

    assert "<script" not in page and "&lt;script&gt;{{ 7 * 7 }}" in page
    assert set(re.findall('(?:src|href)="(.{5})', page)) == {"data:"}
    assert re.search("<h1>The (model|log) .* your present ranker", page)
    curves = table(copy, "position_stats").set_index(["event_date", "context", "position"])
    low, high = curves.loc[(DAY, "phone", 3), ["examination_low", "examination_high"]]
    figure = f"<b>{low:.0%} to {high:.0%}</b> of the attention at position 1 reaches position 3"
    assert f"{figure} in phone" in page
    titles = re.findall("<h2>(.*)</h2>", page)
    assert {"Calibration", "Loss terms by epoch", "The popularity dial"} <= set(titles)
    assert not {"Tuning sensitivity", "Metrics over days", "Methods compared"} & set(titles)
