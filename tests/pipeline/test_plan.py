"""What is built when. No Spark."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dib_model.batch import OTHER, RESERVED_ROWS
from dib_serving.encoder import Encoder, Field
from pipelines.config import Config
from pipelines.engine.ledger import Record
from pipelines.engine.plan import Plan, PlanInputs
from pipelines.runtime.days import stretches
from pipelines.stages.train.warm_start import source_rows, with_previous_values
from pipelines.state import STAGES
from pipelines.tools.operations.expiry import first_days_kept
from tests.pipeline.logs import ROLES

MONDAY = date(2026, 3, 2)
FIELDS = {"counter_windows": [2], "recent_days": 2}


def day(number):
    return MONDAY + timedelta(number)


def plan(facts, numbers, fields=FIELDS, exclude_days=(), **train):
    sections = {"fields": fields, "stats": {"window_days": 2}, "train": {"window_days": 2, **train}}
    roles = {"path": "log", "exclude_days": list(map(day, exclude_days)), **ROLES}
    config = Config(warehouse="w", log=roles, **sections)
    found = Plan(STAGES, config, facts, map(day, numbers))
    found.aim_at(found.stages, found.days)
    return found


def log(numbers):
    return PlanInputs({day(number): f"rows {number}" for number in numbers})


def changed(before, after):
    return {
        name: [(d - MONDAY).days for d in sorted(days) if before.needed[name].get(d) != days[d]]
        for name, days in after.needed.items()
    }


@given(st.sets(st.integers(0, 15), min_size=2), st.integers(1, 7), st.booleans())
def test_a_backfill_plans_what_nightly_runs_would_have(numbers, every_days, warm_start):
    train = {"every_days": every_days, "warm_start": warm_start}
    built = {stage.name: {} for stage in STAGES}
    for number in sorted(numbers):
        so_far = replace(log(n for n in numbers if n <= number), trained=dict(built["train"]))
        for name, days in plan(so_far, [number], **train).needed.items():
            assert all(built[name].get(d, own) == own for d, own in days.items())
            built[name] |= days
    assert plan(log(numbers), numbers, **train).needed == built


@given(st.integers(1, 7), st.booleans())
def test_expiry_leaves_the_kept_days_as_up_to_date_as_they_were(every_days, warm_start):
    train, kept = {"every_days": every_days, "warm_start": warm_start}, range(30, 34)
    trained = plan(log(range(34)), range(34), **train).needed["train"]
    before = plan(replace(log(range(34)), trained=trained), kept, **train)
    first = first_days_kept(STAGES, before.config, day(30))
    assert first["ingest"] > day(10)
    assert all(min(days, default=date.max) >= first[name] for name, days in before.needed.items())
    left = replace(
        log(n for n in range(34) if day(n) >= first["ingest"]),
        trained={d: model for d, model in trained.items() if d >= first["train"]},
    )
    assert plan(left, kept, **train).needed == before.needed


def continuing_days(rows_a_day=500_000, held_back=(), rolled_back=None, **train):
    """Of two weeks from a Monday, with a window of two days."""
    rows = {day(number): rows_a_day for number in range(-5, 14)}
    facts = replace(log(range(-5, 14)), log_rows=rows, held_back=list(map(day, held_back)))
    if rolled_back:
        before = plan(facts, range(14), **train)
        facts = replace(facts, rollbacks={before.slot(day(rolled_back)): before.model(day(0))})
    found = plan(facts, range(14), **train)
    return [n for n in range(14) if found.inputs(found.trainer, [day(n)]).get("train")]


def test_a_large_window_continues_the_last_model_but_on_mondays():
    assert continuing_days() == [*range(1, 7), *range(8, 14)]
    assert continuing_days(499_000, full_every_days=7) == continuing_days()
    for other in (
        {"rows_a_day": 499_000},
        {"full_every_days": 1},
        {"every_days": 7},
        {"method": "bpr"},
    ):
        assert continuing_days(**other) == []


def test_nothing_continues_a_model_that_was_held_back_or_descends_from_a_withdrawn_one():
    assert continuing_days(held_back=[2]) == [1, 2, 4, 5, 6, *range(8, 14)]
    # Thursday continues the model that stands in for Wednesday's.
    assert continuing_days(rolled_back=2) == [1, 2, 3, *range(8, 14)]


def test_late_rows_reach_their_day_and_what_reads_it():
    facts = log(range(10))
    late = replace(facts, log_days={**facts.log_days, day(2): "more rows"})
    found = changed(plan(facts, range(10)), plan(late, range(10)))
    assert (found["ingest"], found["stats"], found["features"]) == ([2], [3, 4], [2, 3, 4])
    assert (found["train"], found["score"]) == ([3, 4, 5, 6], [2, 3, 4, 5, 6])


def test_a_day_excluded_by_hand_reaches_only_what_reads_it():
    facts = log(range(10))
    found = changed(plan(facts, range(10)), plan(facts, range(10), exclude_days=[2]))
    assert (found["ingest"], found["stats"], found["features"]) == ([], [3, 4], [3, 4])
    assert found["train"] == [3, 4, 5, 6]


def test_a_published_day_keeps_its_model_and_follows_only_its_own_events():
    facts, today = log(range(5)), day(4)
    first = plan(facts, [4])
    model, published = first.model(today), {}
    for name in ("score", "recommend"):
        basis = first.basis(first.stages[name], today)
        published[name, today] = Record(first.needed[name][today], 1, basis, None, {})
    facts = replace(facts, published=published, fixed_models={today: model})

    def after(number, **train):
        late = replace(facts, log_days={**facts.log_days, day(number): "more rows"})
        found = changed(first, plan(late, [4], **train))
        return [name for name in ("train", "score", "recommend", "evaluate") if found[name]]

    assert after(3, seed=1) == ["evaluate"]
    assert after(4) == ["score", "evaluate"]


def test_a_declared_entity_trains_again_and_keeps_the_features():
    fields = FIELDS | {"numeric": ["price"]}
    before = plan(log(range(4)), [3], fields)
    found = changed(before, plan(log(range(4)), [3], fields | {"entity": {"price": "item"}}))
    assert (found["features"], found["train"]) == ([], [3])


def test_a_new_field_rebuilds_features_and_not_events():
    before = plan(log(range(4)), [3])
    found = changed(before, plan(log(range(4)), [3], FIELDS | {"categorical": ["device"]}))
    assert (found["ingest"], found["stats"], found["features"]) == ([], [], [1, 2, 3])


def test_weekly_training_is_on_mondays_or_as_soon_as_there_are_rows():
    weekly = plan(log(range(2, 16)), range(2, 16), every_days=7)
    assert list(weekly.needed["train"]) == [day(3), day(7), day(14)]
    assert [weekly.model(day(n)).day for n in (6, 7, 13)] == [day(3), day(7), day(7)]
    assert day(2) not in weekly.needed["score"]


def test_how_training_is_run_changes_no_model():
    usual, other = plan(log(range(3)), [2]), plan(log(range(3)), [2], checkpoint_seconds=1)
    assert usual.needed == other.needed


def test_a_rollback_outlasts_late_rows_and_not_new_settings():
    before = plan(log(range(5)), range(1, 4), warm_start=True)
    good = before.model(day(2))
    late = log(range(5)).log_days | {day(2): "more rows"}
    facts = PlanInputs(late, trained=before.needed["train"], rollbacks={before.slot(day(3)): good})
    after = plan(facts, [3, 4], warm_start=True)
    assert after.model(day(3)) == good
    assert after.inputs(after.stages["train"], [day(4)])["train"] == dict([good])
    assert plan(facts, [3], seed=1).model(day(3)).day == day(3)


def test_a_new_version_of_a_stage_rebuilds_it_and_lifts_no_rollback():
    before = plan(log(range(4)), [3])
    stages = [replace(stage, version=9) if stage.trains else stage for stage in STAGES]
    after = Plan(stages, before.config, before.given, before.days)
    after.aim_at(after.stages, after.days)
    assert [name for name, days in changed(before, after).items() if days] == [
        *("train", "score", "recommend", "evaluate", "export")
    ]
    assert after.slot(day(3)) == before.slot(day(3))


def test_after_a_failed_training_a_backfill_goes_on_as_nightly_runs_would():
    whole = plan(log(range(5)), range(1, 5), warm_start=True)
    whole.forget_training(day(2))
    night = plan(replace(log(range(5)), trained=dict([whole.model(day(1))])), [3], warm_start=True)
    assert whole.model(day(3)) == night.model(day(3))


def test_a_warm_start_grows_the_vocabulary_and_finds_rows_by_value():
    word, size, new = Field("w", "categorical"), Field("s", "numeric"), Field("n", "categorical")

    def encoder(values):
        arrays = list(map(np.array, values.values()))
        return Encoder(list(values), arrays, [1] * len(values), np.array([]), [OTHER] * len(values))

    previous = encoder({size: [1.0, 5.0], word: [10, 20, 30, 40]})
    own = with_previous_values(
        encoder({word: [5, 30], new: [10], size: [0.5, 1.0, 3.0]}), previous, limit=4
    )
    assert own.values[0].tolist() == [5, 10, 20, 30]
    source = source_rows(own, previous)

    def carried(number, earlier):
        rows = source[own.layout.offsets[number] + RESERVED_ROWS : own.layout.offsets[number + 1]]
        first = previous.layout.offsets[earlier] + RESERVED_ROWS
        return [row - first if row >= 0 else None for row in rows]

    assert (carried(0, 1), carried(1, 1), carried(2, 0)) == ([None, 0, 1, 2], [None], [0, 0, 1, 2])


def test_stretches_show_gaps():
    assert stretches([day(3), day(0), day(1)]) == "2026-03-02 to 2026-03-03, 2026-03-05"


def test_the_releases_statistics_and_features_are_stale():
    """Theirs count floods and lack the raw counters. These are the fingerprints that it stored."""
    needed = plan(log(range(4)), [3]).needed
    assert needed["stats"][day(3)] != "17e9af33d3aef97f"
    assert needed["features"][day(3)] != "136f8d0e8e8d8f56"
