"""The recommend stage, which makes each user's top-K list."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from dib_model.batch import score_names
from pipelines.config import Config
from pipelines.engine.ledger import total_rows
from pipelines.engine.stage import Inputs, Output, Stage, Workspace
from pipelines.io.frames import on_days, union
from pipelines.io.sources.listing import list_files
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError
from pipelines.stages.audit.outputs import list_faults, summarise_scores
from pipelines.stages.audit.sampling import AuditTarget
from pipelines.stages.entities.stage import key_tables_of
from pipelines.stages.recommend.audience import Audience, audience
from pipelines.stages.recommend.item_rules import context_of, objective_of, rules_of
from pipelines.stages.recommend.lists import (
    PoliciesByFolder,
    Rules,
    is_worth_retrieving,
    top_k,
    write_retriever,
)
from pipelines.stages.train.registry import require_fields
from pipelines.stages.train.store import load_encoder, stored_heads

FALLBACK, MOST_POPULAR = "fallback_recommendations", "most_popular"
SPARE_POPULAR_ITEMS = 100  # so that a list is still full without the items that a user has clicked
MANY_PAIRS = 10**9  # a few minutes of one core


def applies(config: Config) -> bool:
    """Return whether the config asks for lists: the log has users, and `k` is not 0."""
    return bool(config.log.user and config.recommend.k)


def reads(config: Config) -> dict[str, tuple[int, int]]:
    same_day = dict.fromkeys(["stats", "entities", "train"], (0, 0))
    return {"ingest": (-config.train.window_days, -1), **same_day}


def depends_on(config: Config, dimensions: Sequence[int]) -> object:
    """Return what the lists depend on: their settings, the supplied files and the dimensions.

    Refuse a popularity table that would have no effect, and rules that are not SQL.
    """
    is_weighted = config.recommend.popularity_weight is not None or config.train.method == "pda"
    if config.recommend.popularity and not is_weighted:
        raise DibError("recommend.popularity has no effect; set recommend.popularity_weight too")
    sources = {name: getattr(config.recommend, name) for name in ("candidates", "popularity")}
    files = [list_files(source, f"recommend.{name}") for name, source in sources.items() if source]
    context_of(config)
    rules_of(config)
    return config.recommend, [*files, *dimensions]


def audience_of(config: Config, inputs: Inputs, workspace: Workspace, folder: str) -> Audience:
    """Return the audience of the inputs' day, for the model in `folder`."""
    return audience(
        inputs.table("events").where(on_days(config.train.window(inputs.day))),
        inputs.table("item_stats"),
        key_tables_of(config, inputs, workspace),
        inputs.table,
        inputs.day,
        load_encoder(folder),
        workspace.scratch,
    )


def list_rules(config: Config, folder: str, day: date) -> Rules:
    """Return the rules for the model in `folder`. Refuse an objective whose scores it lacks."""
    settings, objective = config.recommend, objective_of(config)
    scores = score_names(stored_heads(folder))
    for name in sorted(objective.scores - set(scores)) if objective else ():
        raise DibError(
            f"recommend.objective: the model that is to serve {day} has no {name}; train another "
            "with `dib backfill`, or add --set recommend.objective=null"
        )
    formula, caps = objective.formula if objective else None, list(settings.caps.values())
    return Rules(scores, formula, caps, settings.explore, day.toordinal())


def fallback_lists(
    audience: Audience, policies: PoliciesByFolder, k: int, rules: Rules, scratch: str
) -> DataFrame:
    """Return the model's list for an anonymous user, and the most clicked items, by `policy`."""
    anonymous = replace(audience, users=audience.anonymous, size=1)
    by_model = top_k(anonymous, policies, k, scratch, rules=rules._replace(explore=0))
    order = F.desc("_clicks"), F.asc("item_id")
    popular = audience.items.orderBy(*order).limit(k + SPARE_POPULAR_ITEMS)
    rank = F.row_number().over(Window.partitionBy(F.spark_partition_id()).orderBy(*order))
    popular = popular.select(F.lit(MOST_POPULAR).alias("policy"), rank.alias("rank"), "item_id")
    return union([by_model.select(F.lit("model").alias("policy"), "*").drop("user_id"), popular])


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    """Make the day's lists with the model that serves it. Refuse a day that has no list at all."""
    settings, day, model = config.recommend, inputs.day, require_fields(config, inputs.model)
    day_audience = audience_of(config, inputs, workspace, folder := model.folder(config.warehouse))
    retriever, pairs, rules = None, day_audience.pairs_to_rank, list_rules(config, folder, day)
    if is_worth_retrieving(day_audience, settings):
        file = f"{workspace.scratch}/retriever.safetensors"
        if recall := write_retriever(day_audience, folder, settings, rules, file):
            retriever = file
            say(f"  Retrieval finds {recall:.1%} of the exact lists of a sample of users")
    if not retriever and pairs > MANY_PAIRS:
        say(f"  Scoring {pairs:.1e} pairs; recommend.candidates makes that fewer")
    policies = {folder: {model.model_id: settings}}
    lists = top_k(day_audience, policies, settings.k, workspace.scratch, retriever, rules)
    lists = lists.select(F.lit(day).alias("event_date"), "*")
    scores, rows_read = (
        summarise_scores(lists, "adjusted_score"),
        total_rows(inputs.records["ingest"]),
    )
    if not scores.rows:
        raise DibError(
            f"there are no lists for {day}, so `recommendations` is left as it was: "
            f"recommend.exclude ({settings.exclude}) leaves no user any item, no row has a user, "
            "or recommend.objective is null for every item. Mend that, or turn lists off with "
            "recommend.k: 0"
        )
    fallback = fallback_lists(day_audience, policies, settings.k, rules, workspace.scratch)
    return Output(
        {FALLBACK: fallback.select(F.lit(day).alias("event_date"), "*"), "recommendations": lists},
        {day: {"rows_in": rows_read, "rows_out": scores.rows, "model_id": model.model_id}},
        lambda history: list_faults(AuditTarget(config, history, day, model), scores),
    )


STAGE = Stage(
    "recommend",
    version=1,
    writes=("recommendations",),
    reads=reads,
    build=build,
    depends_on=depends_on,
    settings_name="the `recommend` settings, their files or a dimension",
    applies=applies,
    needs="log.user, and recommend.k above 0",
    uses_model=True,
    publishes=True,
)
