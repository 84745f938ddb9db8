"""A warehouse and an export that the first release wrote, with tests/released/write.py."""

import shutil
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest

from dib_serving.scorer import Scorer
from tests.pipeline.logs import DAY, table
from tests.pipeline.whole import dib

ARCHIVE = Path(__file__).parents[1] / "released/warehouse.tar.gz"
RELEASED_DAY = DAY - timedelta(1)


@pytest.fixture
def released(spark, tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    return tmp_path


def test_its_export_scores_as_its_predictions_did(released):
    (folder,) = (released / "warehouse/serving").iterdir()
    rows = table(released, "features").merge(table(released, "predictions")[["event_id", "score"]])
    assert list(Scorer(folder).score(rows)) == pytest.approx(list(rows.score), abs=1e-5)


def test_it_takes_the_next_night_and_a_rollback_to_its_own_model(released):
    def day_of(name, day):
        return table(released, name, "event_id").query("event_date == @day").reset_index(drop=True)

    (old,), served = table(released, "models").model_id, day_of("predictions", RELEASED_DAY)
    night = ["--date", DAY, "--set", "recommend.k=0"]
    assert dib("score", released, *night) == 0
    assert set(day_of("predictions", DAY).model_id).isdisjoint({old})
    assert len(table(released, "runs").query("stage == 'ingest'")) == 4  # no day was read again

    assert dib("rollback", released, *night) == 0
    assert set(day_of("predictions", DAY).model_id) == {old}
    pd.testing.assert_frame_equal(day_of("predictions", RELEASED_DAY), served)
