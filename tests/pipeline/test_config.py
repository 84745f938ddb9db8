import re
import subprocess
import sys
from pathlib import Path

import pytest

from pipelines.config import Config, load_config
from pipelines.runtime.errors import DibError
from pipelines.stages.features.declared import declared_fields
from pipelines.stages.ingest.index import reading_settings
from tests.pipeline.logs import make_config, write_config

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("warehose=x", "unknown key warehose; did you mean 'warehouse'"),
        ("train.methd=dib", "unknown key train.methd; did you mean 'method'"),
        ("log.clicks={path: c, windw_hours: 1}", "did you mean 'window_hours'"),
        ("dimensions=[{path: u, kye: id}]", "unknown key dimensions.0.kye; did you mean 'key'"),
        ("train.method=dub", "method must be one of"),
        ("train.workers=0", "train.workers: Input should be greater"),
        ("train.alpha=0.5", "must be below gamma"),
        ("train.learning_rate=.nan", "train.learning_rate"),
        ("timezone=Asia/Shanghi", "did you mean 'Asia/Shanghai'"),
        ("log.label=null", "give either `label`"),
        ("log.item.x=1", "no section log.item"),
        ("seed", "expected KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_in_one_line(tmp_path, override, message):
    with pytest.raises(DibError, match=re.escape(message)) as error:
        load_config(write_config(tmp_path), [override])
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected keys"),
        ("log: [", "not valid YAML"),
        ("warehouse: a\nwarehouse: b", "line 2: not valid YAML: 'warehouse' is repeated"),
        ("#" * 2**21, "1 MiB"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "values at most",
        ),
        ("a: &a [*a]", "nested too deeply"),
        (
            "a0: &a0 {x: 1}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
            "values at most",
        ),
        ("a: &a [x, x]\nb: &b [*a, *a]\n? *b\n: 1", "a key must be a name"),
        ("a: 2026-02-30", "not valid YAML: day 30 must be in range"),
    ],
    ids=["empty", "broken", "repeated", "huge", "aliases", "endless", "merges", "key", "date"],
)
def test_a_file_that_is_no_config(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(DibError, match=message):
        load_config(tmp_path / "c.yaml")


def test_paths_start_at_the_config_and_urls_stay(tmp_path):
    config = load_config(write_config(tmp_path), ["warehouse=s3a://b/w/", "spark.ui.port=1"])
    assert (config.log.path, config.warehouse) == (str(tmp_path / "log.csv"), "s3a://b/w")
    assert config.spark == {"ui.port": "1"}


@pytest.mark.parametrize(
    ("log", "fields"),
    [
        ({"label": "Rating > 3"}, {"numeric": ["rating"]}),
        ({}, {"crosses": [["user", "click"]]}),
        ({"position": "slot"}, {"categorical": ["slot"]}),
    ],
)
def test_the_label_and_the_position_cannot_be_fields(tmp_path, log, fields):
    with pytest.raises(DibError, match="is part of log"):
        declared_fields(make_config(tmp_path, log, fields=fields))


@pytest.mark.parametrize("key", [{"key": "click"}, {"key": "rank", "log_key": "Slot"}])
def test_the_label_and_the_position_cannot_be_a_dimensions_key(tmp_path, key):
    config = make_config(tmp_path, {"position": "slot"}, dimensions=[{"path": "d.csv", **key}])
    with pytest.raises(DibError, match=r"dimensions: \w+ is part of log"):
        declared_fields(config)


def test_a_merge_key_may_be_overridden(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "warehouse: w\nlog: {path: l, item: i, label: c}\n"
        "dimensions: [&a {path: a, key: k}, &b {<<: *a, path: b}, {<<: *b, key: j}]"
    )
    found = [(Path(d.path).name, d.key) for d in load_config(tmp_path / "c.yaml").dimensions]
    assert found == [("a", ["k"]), ("b", ["k"]), ("b", ["j"])]


def test_limits_and_an_absent_where_are_in_no_fingerprint(tmp_path):
    clicks = {"label": None, "clicks": {"path": "c.csv"}}
    plain = make_config(tmp_path, clicks, dimensions=[{"path": "d.csv", "key": "item"}])
    limits = {"max_duplicate_share": 1, "clicks": {"path": "c.csv", "max_unmatched_share": 1}}
    limited, chosen = (make_config(tmp_path, clicks | log) for log in (limits, {"where": "x"}))
    assert reading_settings(plain, None) == reading_settings(limited, None)
    assert reading_settings(plain, None) != reading_settings(chosen, None)
    assert "where" not in plain.dimensions[0].model_dump()


def test_a_config_error_starts_neither_spark_nor_torch(tmp_path):
    program = (
        "import atexit, sys; from pipelines.cli import main;"
        "atexit.register(lambda: print({'pyspark', 'torch'} & set(sys.modules))); main()"
    )
    arguments = ["run", "--conf", write_config(tmp_path, trian={}), "--date", "2026-03-04"]
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (1, "set()\n")
    assert re.fullmatch("error: .*unknown key trian; did you mean 'train'\\?\n", result.stderr)


@pytest.mark.parametrize("path", sorted(ROOT.glob("conf/*.yaml")), ids=lambda path: path.name)
def test_example_configs_load(path):
    assert "item_id" in [field.name for field in declared_fields(load_config(path))]


def test_every_key_is_documented():
    schema, page = Config.model_json_schema(), (ROOT / "docs/configuration.md").read_text()
    keys = {key for part in [schema, *schema["$defs"].values()] for key in part["properties"]}
    assert {key for key in keys if f"`{key}`" not in page} == set()
