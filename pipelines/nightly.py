"""The nightly run: find what day D needs and lacks, and build it stage by stage."""

from collections.abc import Sequence
from datetime import date, timedelta

from pipelines.building import build_needed
from pipelines.config import Config
from pipelines.errors import DibError
from pipelines.evaluate import job as evaluate
from pipelines.features import job as features
from pipelines.ingest import job as ingest
from pipelines.ingest.index import reading_settings
from pipelines.plan import Plan
from pipelines.published import keeping_published, require_one_model, tell_what_stays
from pipelines.recommend import job as recommend
from pipelines.score import job as score
from pipelines.stage import Stage, listed
from pipelines.stats import job as stats
from pipelines.survey import Run, Survey, surveying
from pipelines.train import job as train

STAGES = (
    Stage(
        "ingest",
        writes=("events", "rejected"),
        reads=lambda config: {},
        depends_on=lambda config, _: reading_settings(config, None),
        follows_events=True,
        build=ingest.build,
        settings="the `log` settings or the time zone",
    ),
    Stage(
        "stats",
        writes=("item_stats", "position_stats"),
        reads=lambda config: {"ingest": (-stats.lookback(config), -1)},
        depends_on=lambda config, _: (stats.VERSION, config.stats),
        follows_events=False,
        build=stats.build,
        settings="the `stats` settings or `log.exclude_days`",
        depends_on_day=stats.excluded_by_hand,
    ),
    Stage(
        "features",
        writes=("features",),
        reads=features.reads,
        depends_on=features.depends_on,
        follows_events=True,
        build=features.build,
        settings="the `fields` settings or a dimension",
    ),
    Stage(
        "train",
        writes=("models",),
        reads=train.reads,
        depends_on=train.depends_on,
        follows_events=False,
        build=train.build,
        uses_model=True,
        settings="the `train` settings",
    ),
    Stage(
        "score",
        writes=("predictions",),
        reads=lambda config: dict.fromkeys(["ingest", "features", "stats", "train"], (0, 0)),
        depends_on=lambda config, _: None,
        follows_events=True,
        build=score.build,
        uses_model=True,
    ),
    Stage(
        "recommend",
        writes=("recommendations",),
        reads=recommend.reads,
        depends_on=recommend.depends_on,
        follows_events=False,
        build=recommend.build,
        applies=recommend.applies,
        uses_model=True,
        settings="the `recommend` settings, their files or a dimension",
    ),
    Stage(
        "evaluate",
        writes=("metrics",),
        reads=evaluate.reads,
        depends_on=evaluate.depends_on,
        follows_events=True,
        build=evaluate.build,
        uses_model=True,
    ),
)


def run(
    config: Config, day: date, until: str = "evaluate", force: bool = False, republish: bool = False
) -> Run:
    """Build what `day` needs of each stage up to and including `until`; with `force`, anew.

    The day's published predictions and lists stay as they are, but with `force` or `republish`.
    """
    stages = leading_to(until, config)
    keeps_published = stages[-1].uses_model and not (force or republish)
    with surveying(config, stages, day, force) as survey:
        found = keeping_published(survey, day) if keeps_published else survey
        this = planned(found, config, stages, [day])
        require_rows(this.plan, day, stages)
    if until == "evaluate":
        require_one_model(this.plan, day)
    build_needed(this, stages, force)
    tell_what_stays(this, Plan(STAGES, config, survey.facts, [day]), stages, day)
    return this


def planned(survey: Survey, config: Config, stages: Sequence[Stage], days: Sequence[date]) -> Run:
    plan = Plan(STAGES, config, survey.facts, days)
    # An early stage builds what the day's scores will need of it, too.
    plan.aim_at({"train", "score", *(stage.name for stage in stages)}, days)
    if stages[-1].uses_model:  # between trainings, audits still look at the day before
        plan.aim_at(["features"], (day - timedelta(1) for day in days))
    return Run(**vars(survey), plan=plan)


def leading_to(until: str, config: Config) -> list[Stage]:
    """The stage, and those before it but for any that nothing later reads."""
    *earlier, last = STAGES[: [stage.name for stage in STAGES].index(until) + 1]
    if not last.applies(config):
        raise DibError(f"{until} needs log.user, and recommend.k above 0")
    stages = [last]
    for stage in reversed(earlier):
        is_read = any(stage.name in later.reads(config) for later in stages)
        if stage.applies(config) and (is_read or not stage.follows_events):
            stages.insert(0, stage)
    return stages


def require_rows(plan: Plan, day: date, stages: Sequence[Stage]) -> None:
    if stages[-1].follows_events and day not in plan.facts.events:
        raise DibError(f"no rows are dated {day} in {plan.config.timezone}; {coverage(plan)}")
    if stages[-1].uses_model and not plan.training_day(day):
        window = plan.config.train.window_days
        fix = (
            ". To split a single day's rows by share, add --set log.time=null; to train on all of "
            f"them, use `dib recommend --date {day + timedelta(1)}`"
        ) * (set(plan.facts.events) == {day} and bool(plan.config.log.time))
        problem = f"nothing to train on in the {window} days before {day}"
        raise DibError(f"{problem}; {coverage(plan)}{fix}")


def coverage(plan: Plan) -> str:
    days = plan.facts.events
    return f"the log covers {listed(days)}" if days else "the log has no rows"
