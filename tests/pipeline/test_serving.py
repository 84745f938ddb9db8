import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from dib import Project
from dib_serving import parsing, values
from dib_serving.kinds import KINDS
from dib_serving.scorer import Scorer
from pipelines.io.sources.values import SPARK
from tests.pipeline.logs import DAY, click_log, table
from tests.pipeline.whole import as_requests, dib


def test_the_scorer_equals_predictions_from_the_logs_values_and_the_tables(copy, capsys):
    assert dib("export", copy, "--date", "2026-03-03") == 1
    assert "no model is in service" in capsys.readouterr().err
    folder = Project(copy / "dib.yaml").export(DAY)
    scorer, predictions = Scorer(folder), table(copy, "predictions", "event_time")
    rows = as_requests(copy, click_log(), scorer)
    assert scorer.model_id == predictions.model_id[0]
    assert list(scorer.score(rows)) == pytest.approx(list(predictions.score), abs=1e-5)

    request, items = rows.iloc[0].to_dict(), rows.filter(regex="^item_")[:5]
    same_user = pd.DataFrame([request] * 5).assign(**items)
    assert list(scorer.score(items, request)) == list(scorer.score(same_user))
    with pytest.raises(ValueError, match="no value is given for price"):
        scorer.score(rows.drop(columns="price"))
    with pytest.raises(ValueError, match="price is not numeric"):
        scorer.score(rows.assign(price="cheap"))

    weights = {w.name: w.dims for w in onnx.load(f"{folder}/model.onnx").graph.initializer}
    assert weights["weight"] == [scorer.encoder.layout.offsets[-1], 12 + 1 + 8]  # z, bias and r
    assert not [name for name in weights if "table" in name or "attention" in name]
    program = (
        "import sys; from dib_serving.scorer import Scorer; s = Scorer(sys.argv[1]);"
        "s.score({'item_id': [1]}, dict.fromkeys(s.inputs) | {'event_time': '2026-03-04'});"
        "print({'pyspark', 'torch', 'pipelines'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, folder], text=True) == "set()\n"


def test_values_are_read_as_spark_reads_them(spark):
    texts = ["7", " 007 ", "7.0", "-3.0", "7.00", "a.0", "", "NULL", "NA", 'é\n"\\', "a, b,,1.0"]
    texts += ["['a', 'b']", '["a,b", 2]', "[new] a,b", None]
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=len(texts)).round(3) * 10.0 ** np.arange(-5, 10)
    rows = spark.createDataFrame(pa.table({"text": texts, "number": numbers}))
    kinds = [KINDS[name] for name in ("categorical", "multi")]
    read = [kind.parse(SPARK, F.col("text"), ",") for kind in kinds]
    cross = F.to_json(F.array(*(part.cast("string") for part in (*read, F.col("number")))))
    for text, number, theirs in rows.select("*", cross).collect():
        assert values.crossed([*(kind.read(text, ",") for kind in kinds), number]) == theirs
    assert KINDS["numeric"].column(np.float32([0.1]), ",").to_pylist() == [0.1]


def test_numbers_and_ids_parse_alike_in_spark_and_in_python(spark):
    rng = np.random.default_rng(0)
    parts = ["1", "0", "234", "007", ",", ".", ".0", " ", "\xa0", "-", "E7", "E15", "e3", "NaN"]
    texts = sorted({"".join(rng.choice(parts, rng.integers(1, 6))) for _ in range(4000)})
    rules = (parsing.identifier, parsing.number, parsing.is_missing)
    rows = spark.createDataFrame(pd.DataFrame({"text": texts}))
    for text, *theirs in rows.select("text", *(r(SPARK, F.col("text")) for r in rules)).collect():
        assert [rule(values.PYTHON, text) for rule in rules] == theirs, text
