"""What a column of the log is taken to describe."""

import numpy as np
import pandas as pd
import pytest

from dib_model.batch import ITEM, OTHER, PAIR
from pipelines.runtime.errors import DibError
from pipelines.stages.features.declared import declared_fields
from pipelines.stages.train.entities import field_entities
from tests.pipeline.logs import make_config

GUESSES = {
    **dict.fromkeys(["price", "stock", "badge", "maker"], ITEM),
    **dict.fromkeys(["weather", "hour", "device", "country", "noise"], OTHER),
}


def shop_log(slate_length):
    """Half of the rows show item 0, whose price changes at noon. Each country has its own items."""
    rng, slates = np.random.default_rng(0), 2000
    log = pd.DataFrame(
        {
            "second": rng.choice(2 * 86400, slates, replace=False),
            "user_id": rng.integers(200, size=slates),
            "device": rng.integers(3, size=slates),
            "noise": rng.random(slates),
        }
    )
    log = log.loc[log.index.repeat(slate_length)].reset_index(drop=True)
    item = (1 + 2 * rng.integers(20, size=len(log)) + log.user_id % 2) * (
        rng.random(len(log)) < 0.5
    )
    time, hour = pd.Timestamp("2026-03-01") + pd.to_timedelta(log.second, "s"), log.second // 3600
    return log.assign(
        event_id=log.index,
        event_time=time,
        event_date=time.dt.date,
        item_id=item,
        price=item + 100 * ((item == 0) & (hour % 24 >= 12)),
        stock=item + 100 * (hour // 3),
        badge=np.where(item % 5 == 1, "new", None),
        maker=np.where(rng.random(len(log)) < 0.3, None, item.astype(str)),
        weather=hour // 24,
        hour=hour,
        country=log.user_id % 2,
        affinity=(31 * item + 17 * log.user_id) % 11,
    )


def sides(spark, folder, log, **fields):
    config = make_config(folder, fields={"counter_windows": [], "time": [], **fields})
    found = field_entities(spark.createDataFrame(log), len(log), config, [])
    return {field.name: found[field] for field in found if field.name in fields["categorical"]}


@pytest.mark.parametrize(("slate_length", "more"), [(1, {}), (4, {"affinity": PAIR})])
def test_a_price_that_changes_at_noon_is_the_items(spark, tmp_path, slate_length, more):
    expected = GUESSES | more
    assert sides(spark, tmp_path, shop_log(slate_length), categorical=list(expected)) == expected


def test_a_declared_entity_wins_over_the_guess(spark, tmp_path):
    entity = {"Noise": "item", "price": "pair", "maker": "user"}
    found = sides(
        spark, tmp_path, shop_log(1), categorical=["noise", "price", "maker"], entity=entity
    )
    assert found == {"noise": ITEM, "price": PAIR, "maker": OTHER}
    config = make_config(tmp_path, fields={"numeric": ["price"], "entity": {"prise": "item"}})
    with pytest.raises(DibError, match="did you mean 'price'"):
        declared_fields(config)
