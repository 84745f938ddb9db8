"""Whether a day's fields look as they usually do: unseen values, and drift.

Each field is judged against its own ordinary change from day to day, so one that is new every day,
such as a news item or the weather, holds nothing back.
"""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta

import numpy as np
from numpy.typing import NDArray
from pyspark.sql import functions as F

from dib_model.batch import RESERVED_ROWS, UNSEEN
from dib_serving.encoder import Field
from dib_serving.kinds import KINDS
from pipelines.io.frames import on_days
from pipelines.stages.audit.sampling import Audited
from pipelines.stages.features.declared import IDS, column_fields, resolve
from pipelines.stages.train.field_reader import with_row_location
from pipelines.stages.train.shards import encoded, unpacked
from pipelines.stages.train.store import load_encoder

SAMPLE_ROWS = 4000  # of each day, which come to the driver
BUCKETS = 16


def input_faults(audited: Audited, day: date) -> Iterator[str]:
    earlier, limits = (
        [d for d in audited.days_before(day) if audited.is_full(d)],
        audited.config.audit,
    )
    if len(earlier) < 2 or not audited.is_full(day):
        return
    for field, shares in bucket_shares(audited, [*earlier, day]).items():
        unseen, usual = shares[-1, UNSEEN], shares[-2, UNSEEN]
        if unseen - usual > limits.max_unseen_rise:
            usual = max(usual, novelty(audited, field, day, earlier[-1]))
            if unseen - usual > limits.max_unseen_rise:
                yield (
                    f"{unseen:.0%} of the values of {field.name} are new to the model, and "
                    f"{usual:.0%} is usual (audit.max_unseen_rise)"
                )
        moved, usual = drift(shares)
        if moved - usual > limits.max_drift:
            yield (
                f"{field.name} has drifted: {moved:.0%} of its rows moved to other values, and "
                f"{usual:.0%} is usual (audit.max_drift)"
            )


def drift(shares: NDArray) -> tuple[float, float]:
    """`shares` is [days, buckets]. The share of the last day's rows that lie elsewhere than on the
    earlier day most like it, and the most that moved between two of the earlier days in a row."""
    known = np.delete(shares, UNSEEN, axis=1)
    moved = (known[-1] - known[:-1]).clip(0).sum(1).min()
    return moved, np.diff(known[:-1], axis=0).clip(0).sum(1).max()


def bucket_shares(audited: Audited, days: Sequence[date]) -> dict[Field, NDArray]:
    """[days, buckets] for each field that is logged or looked up: null, unseen, and then ranges of
    its bins or its vocabulary. Of a list, the first value counts."""
    config, encoder = (
        audited.config,
        load_encoder(folder := audited.model.folder(audited.config.warehouse)),
    )
    watched = {*IDS, *(field.name for field in column_fields(config))}
    watched -= {resolve(config, name) for name in config.audit.ignored_fields}
    numbers = [n for n, field in enumerate(encoder.fields) if field.name in watched]
    rows = with_row_location(audited.history.table("features"), on_days(days))
    sample = encoded(
        rows.where(audited.is_sampled(days, SAMPLE_ROWS)), ["event_date"], folder
    ).toArrow()
    row_day = np.searchsorted(np.array(days, "datetime64[D]"), np.asarray(sample["event_date"]))

    layout, found = encoder.layout, {}
    codes = encoder.codes(unpacked(sample["_ids"].to_pylist(), sum(layout.widths)))
    for n in numbers:
        code = codes[:, n]
        spread = (code - RESERVED_ROWS) * BUCKETS // max(layout.sizes[n] - RESERVED_ROWS, 1)
        counts = np.zeros((len(days), RESERVED_ROWS + BUCKETS))
        np.add.at(
            counts, (row_day, np.where(code < RESERVED_ROWS, code, RESERVED_ROWS + spread)), 1
        )
        found[encoder.fields[n]] = counts / counts.sum(1, keepdims=True)
    return found


def novelty(audited: Audited, field: Field, day: date, last: date) -> float:
    """The share of values on the `last` day that would have been new to a model as old as the one
    that serves `day`. That one has seen the last day, so it cannot tell."""
    cut_off = last - timedelta(max((day - audited.model.day).days, 0))
    before = [d for d in audited.days_before(day, audited.config.train.window_days) if d < cut_off]
    value = F.get(field.name, 0) if KINDS[field.kind].is_list else F.col(field.name)
    rows = audited.history.table("features").where(on_days([*before, last]))
    counts = rows.groupBy(value.alias("value")).agg(
        F.count_if(F.col("event_date") == last).alias("now"),
        F.count_if(F.col("event_date") != last).alias("before"),
    )
    is_new = F.col("value").isNotNull() & (F.col("before") < audited.config.train.min_count)
    new = counts.where(is_new).agg(F.sum("now")).collect()[0][0] or 0
    return new / audited.rows_on(last)
