"""A warehouse and an export that the first release wrote, with tests/released/write.py."""

import shutil
from pathlib import Path

import pytest

from dib_serving.scorer import Scorer
from tests.pipeline.logs import table

ARCHIVE = Path(__file__).parents[1] / "released/warehouse.tar.gz"


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    return tmp_path


def test_its_export_scores_as_its_predictions_did(released):
    (folder,) = (released / "warehouse/serving").iterdir()
    rows = table(released, "features").merge(table(released, "predictions")[["event_id", "score"]])
    assert list(Scorer(folder).score(rows)) == pytest.approx(list(rows.score), abs=1e-5)
