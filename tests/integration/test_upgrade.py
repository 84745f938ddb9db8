"""The next night on a warehouse that the first release wrote."""

import shutil
from datetime import timedelta

import pandas as pd

from tests.pipeline.logs import DAY, table
from tests.pipeline.test_released import ARCHIVE
from tests.pipeline.whole import dib

RELEASED_DAY = DAY - timedelta(1)


def test_it_takes_the_next_night_and_a_rollback_to_its_own_model(spark, tmp_path):
    shutil.unpack_archive(ARCHIVE, released := tmp_path)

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
