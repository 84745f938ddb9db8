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
from pipelines.audit.sampling import days_before, is_full, is_sampled, rows_on
from pipelines.features.declared import IDS, column_fields, resolve
from pipelines.stage import Job
from pipelines.tables import on_days
from pipelines.train.export import encoded, unpacked
from pipelines.train.field_reader import placed
from pipelines.train.registry import serving
from pipelines.train.store import load_encoder

SAMPLE_ROWS = 4000  # of each day, which come to the driver
BUCKETS = 16


def input_faults(job: Job, day: date) -> Iterator[str]:
    earlier, limits = [d for d in days_before(job, day) if is_full(job, d)], job.config.audit
    if len(earlier) < 2 or not is_full(job, day):
        return
    for field, shares in bucket_shares(job, [*earlier, day]).items():
        unseen, usual = shares[-1, UNSEEN], shares[-2, UNSEEN]
        if unseen - usual > limits.max_unseen_rise:
            usual = max(usual, novelty(job, field, day, earlier[-1]))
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


def bucket_shares(job: Job, days: Sequence[date]) -> dict[Field, NDArray]:
    """[days, buckets] for each field that is logged or looked up: null, unseen, and then ranges of
    its bins or its vocabulary. Of a list, the first value counts."""
    config, encoder = job.config, load_encoder(folder := serving(job)[1])
    watched = {*IDS, *(field.name for field in column_fields(config))}
    watched -= {resolve(config, name) for name in config.audit.ignored_fields}
    numbers = [n for n, field in enumerate(encoder.fields) if field.name in watched]
    rows = placed(job.warehouse.read("features"), on_days(days))
    sample = encoded(
        rows.where(is_sampled(job, days, SAMPLE_ROWS)), ["event_date"], folder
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


def novelty(job: Job, field: Field, day: date, last: date) -> float:
    """The share of values on the `last` day that would have been new to a model as old as the one
    that serves `day`. That one has seen the last day, so it cannot tell."""
    cut_off = last - timedelta(max((day - serving(job)[0].day).days, 0))
    before = [d for d in days_before(job, day, job.config.train.window_days) if d < cut_off]
    value = F.get(field.name, 0) if field.kind == "multi" else F.col(field.name)
    rows = job.warehouse.read("features").where(on_days([*before, last]))
    counts = rows.groupBy(value.alias("value")).agg(
        F.count_if(F.col("event_date") == last).alias("now"),
        F.count_if(F.col("event_date") != last).alias("before"),
    )
    is_new = F.col("value").isNotNull() & (F.col("before") < job.config.train.min_count)
    new = counts.where(is_new).agg(F.sum("now")).collect()[0][0] or 0
    return new / rows_on(job, last)
