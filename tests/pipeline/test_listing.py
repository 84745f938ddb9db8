"""Every file under a path is listed, or named in an error. None of this needs Spark."""

import json
import os

import fsspec
import pytest

from pipelines.io.sources.listing import list_files
from pipelines.io.sources.settings import Source
from pipelines.runtime.errors import DibError


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def listed(folder, path="log"):
    files = list_files(Source(path=f"{folder}/{path}"), "log")
    return [file.url.removeprefix(f"{folder}/") for file in files]


@pytest.mark.parametrize("path", ["log", "log/*", "log/**/*.csv"])
def test_links_are_followed_and_each_file_is_listed_once(tmp_path, path):
    write(tmp_path, "log/2026/a.csv", "disk/b.csv")
    (tmp_path / "log/more").symlink_to(tmp_path / "disk")
    (tmp_path / "log/00-latest").symlink_to(tmp_path / "log/2026")
    (tmp_path / "log/2026/loop").symlink_to(tmp_path / "log")
    assert listed(tmp_path, path) == ["log/2026/a.csv", "log/more/b.csv"]


def test_a_link_to_nothing_is_named(tmp_path):
    write(tmp_path, "log/a.csv")
    (tmp_path / "log/unmounted").symlink_to(tmp_path / "gone")
    with pytest.raises(DibError, match=r"cannot read .*log/unmounted"):
        listed(tmp_path)


@pytest.mark.parametrize("path", ["log", "log/*/*.csv"])
def test_a_folder_that_cannot_be_listed_is_named(tmp_path, monkeypatch, path):
    write(tmp_path, "log/open/a.csv", "log/closed/b.csv")
    listdir = os.listdir

    def as_another_user(folder):  # a mode would not stop root
        if folder.endswith("closed"):
            raise PermissionError(13, "Permission denied", folder)
        return listdir(folder)

    monkeypatch.setattr(os, "listdir", as_another_user)
    with pytest.raises(DibError, match=r"cannot read .*log/closed: Permission denied"):
        listed(tmp_path, path)


def test_the_bookkeeping_of_spark_hive_and_kafka_is_passed_over(tmp_path):
    others = ["_SUCCESS", ".a.csv.crc", "_temporary/0/b.csv", ".hive-staging_1/c.csv", "+tmp/d.csv"]
    write(
        tmp_path / "log", "_dt=1/a.csv", "_committed_42", "_manifest.json", "dt_$folder$", *others
    )
    assert listed(tmp_path) == ["log/_dt=1/a.csv"]


@pytest.mark.parametrize(
    "name", ["b.csv.zip", "b.csv.xz", "b.csv.tar.gz", "_b.csv", "_late/b.csv", "b.csv._COPYING_"]
)
def test_a_file_that_spark_would_skip_or_garble_is_named(tmp_path, name):
    write(tmp_path / "log", "a.csv", name)
    with pytest.raises(DibError, match=f"log/{name}"):
        listed(tmp_path)


@pytest.mark.parametrize("path", ["lake", "lake/t/data", "lake/*/data/*/*.parquet", "link"])
@pytest.mark.parametrize(
    ("marker", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_a_tables_raw_files_are_refused(tmp_path, marker, kind, path):
    write(tmp_path / "lake/t", "data/dt=1/a.parquet", marker)
    (tmp_path / "link").symlink_to(tmp_path / "lake/t/data/dt=1")
    with pytest.raises(DibError, match=f"raw files of an? {kind} table"):
        listed(tmp_path, path)


def test_a_streaming_sink_gives_only_its_committed_files(tmp_path):
    write(tmp_path / "log", *(f"dt=1/part-{n}.json" for n in range(4)))
    (log := tmp_path / "log/_spark_metadata").mkdir()
    for name, parts in {"8": [3], "9.compact": [0], "10": [1], ".11.tmp": [2]}.items():
        entries = [{"path": f"hdfs://old/dt=1/part-{n}.json", "action": "add"} for n in parts]
        (log / name).write_text("\n".join(["v1", *map(json.dumps, entries)]))
    for path in ("log", "log/dt=1"):
        assert listed(tmp_path, path) == ["log/dt=1/part-0.json", "log/dt=1/part-1.json"]


def test_an_object_store_is_listed_alike(tmp_path):
    root, store = f"/{tmp_path.name}", fsspec.filesystem("memory")
    for name in ("log/dt=1/a.csv", "log/_SUCCESS", "t/dt=1/a.parquet", "t/.hoodie/1.commit"):
        store.pipe_file(f"{root}/{name}", b"x")
    for path in ("log", "log/*/*.csv"):
        assert listed(f"memory://{root}", path) == ["log/dt=1/a.csv"]
    with pytest.raises(DibError, match="Hudi"):
        listed(f"memory://{root}", "t/dt=1")
    store.rm(root, recursive=True)
