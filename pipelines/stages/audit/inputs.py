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
from pipelines.stages.audit.sampling import AuditTarget
from pipelines.stages.features.declared import IDS, column_fields, resolve
from pipelines.stages.train.field_reader import with_row_location
from pipelines.stages.train.shards import encoded, unpacked
from pipelines.stages.train.store import load_encoder

SAMPLE_ROWS = 4000  # about this many rows of each day come to the driver
BUCKETS = 16


def input_faults(audited: AuditTarget, day: date) -> Iterator[str]:
    """Yield a reason for each field that has unusually many unseen values on `day`, or has drifted.

    Nothing is checked unless the day and two earlier days have enough rows.
    """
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
    """Return how far a field's values moved on the last day, and how far they usually move.

    `shares` is [days, buckets], and the bucket of unseen values is ignored. The first result is the
    share of the last day's rows that lie in other buckets than on the earlier day most like it. The
    second is the largest share that moved between two consecutive earlier days.
    """
    seen_shares = np.delete(shares, UNSEEN, axis=1)
    moved = (seen_shares[-1] - seen_shares[:-1]).clip(0).sum(1).min()
    return moved, np.diff(seen_shares[:-1], axis=0).clip(0).sum(1).max()


def bucket_shares(audited: AuditTarget, days: Sequence[date]) -> dict[Field, NDArray]:
    """Return how each field's values are distributed on each day, as shares: [days, buckets].

    The buckets are null, unseen, and then ranges of the field's bins or vocabulary. Only fields
    that are logged or looked up are covered, on a sample of the rows. For a list, the first value
    counts.
    """
    config, encoder = (
        audited.config,
        load_encoder(folder := audited.model.folder(audited.config.warehouse)),
    )
    watched = {*IDS, *(field.name for field in column_fields(config))}
    watched -= {resolve(config, name) for name in config.audit.ignored_fields}
    field_indexes = [n for n, field in enumerate(encoder.fields) if field.name in watched]
    rows = with_row_location(audited.history.table("features", days), on_days(days))
    sample = encoded(
        rows.where(audited.is_sampled(days, SAMPLE_ROWS)), ["event_date"], folder
    ).toArrow()
    row_day = np.searchsorted(np.array(days, "datetime64[D]"), np.asarray(sample["event_date"]))

    layout, shares = encoder.layout, {}
    codes = encoder.codes(unpacked(sample["_ids"].to_pylist(), sum(layout.widths)))
    for n in field_indexes:
        code = codes[:, n]
        bucket = (code - RESERVED_ROWS) * BUCKETS // max(layout.sizes[n] - RESERVED_ROWS, 1)
        counts = np.zeros((len(days), RESERVED_ROWS + BUCKETS))
        np.add.at(
            counts, (row_day, np.where(code < RESERVED_ROWS, code, RESERVED_ROWS + bucket)), 1
        )
        shares[encoder.fields[n]] = counts / counts.sum(1, keepdims=True)
    return shares


def novelty(audited: AuditTarget, field: Field, day: date, last: date) -> float:
    """Return the share of the `last` day's rows whose value of `field` would have been unseen.

    It assumes a model that was as old then as the audited one is on `day`. The audited model has
    trained on the last day, so its own vocabulary cannot tell.
    """
    cut_off = last - timedelta(max((day - audited.model.day).days, 0))
    before = [d for d in audited.days_before(day, audited.config.train.window_days) if d < cut_off]
    value = F.get(field.name, 0) if KINDS[field.kind].is_list else F.col(field.name)
    rows = audited.history.table("features", [*before, last])
    counts = rows.groupBy(value.alias("value")).agg(
        F.count_if(F.col("event_date") == last).alias("now"),
        F.count_if(F.col("event_date") != last).alias("before"),
    )
    is_new = F.col("value").isNotNull() & (F.col("before") < audited.config.train.min_count)
    new = counts.where(is_new).agg(F.sum("now")).collect()[0][0] or 0
    return new / audited.rows_on(last)
