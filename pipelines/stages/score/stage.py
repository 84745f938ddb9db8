"""The scoring stage."""

from pyspark.sql import DataFrame

from pipelines.config import Config
from pipelines.engine.ledger import total_rows
from pipelines.engine.serving import ModelKey, model_of
from pipelines.engine.stage import Inputs, Output, Stage, Workspace
from pipelines.io.frames import materialize, union
from pipelines.io.names import event_columns
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError
from pipelines.stages.audit.outputs import prediction_faults, summarise_scores
from pipelines.stages.audit.sampling import AuditTarget
from pipelines.stages.score.scoring import rows_to_score, score
from pipelines.stages.train.field_reader import in_file_order
from pipelines.stages.train.registry import lost_fields, require_fields

SAME_ROW = ["event_id", "item_id"]


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    """Score the day's rows. If its predictions are published, score only the late ones."""
    day, model, item_count = inputs.day, inputs.model, total_rows(inputs.records["stats"])
    assert model
    rows = rows_to_score(inputs.table("features"), inputs.table("item_stats"), day, item_count)
    if record := inputs.published.get("score"):
        predictions, late = with_published_scores(rows, inputs.table("predictions"))
        published_model, audits_model = model_of(record), False
        if not late.isEmpty():
            if model != published_model:
                raise DibError(
                    f"{day} has late rows, and the files of {published_model.model_id}, which "
                    "scored the others, are gone; replace the day with `dib backfill`"
                )
            late_scores, audits_model = score_with_model(
                in_file_order(late), config, model, is_served=True
            )
            predictions = union([predictions, late_scores])
        model = published_model
    else:
        predictions, audits_model = score_with_model(
            rows, config, model, is_served=bool(inputs.published)
        )
    predictions = materialize(predictions, workspace.scratch)
    scores, rows_read = (
        summarise_scores(predictions, "probability"),
        inputs.records["features"][day].rows,
    )
    return Output(
        {"predictions": predictions},
        {day: {"rows_in": rows_read, "rows_out": scores.rows, "model_id": model.model_id}},
        lambda history: prediction_faults(
            AuditTarget(config, history, day, model), scores, audits_model
        ),
    )


def score_with_model(
    rows: DataFrame, config: Config, model: ModelKey, is_served: bool
) -> tuple[DataFrame, bool]:
    """Return the predictions, and whether the model was given all its fields.

    `is_served` says that the model has already served the day. It then scores the day even if the
    config has since dropped one of its fields, because the day is to be judged as it was served.
    Otherwise such a model is refused.
    """
    if lost := [field.name for field in lost_fields(config, model) if is_served]:
        say(
            f"model {model.model_id} served the day and reads {', '.join(lost)}, which the config "
            "no longer has, so it scores the day with nulls there",
            "warning",
        )
    else:
        require_fields(config, model)
    folder = model.folder(config.warehouse)
    return score(rows, {model.model_id: folder}, config.train.device, lost), not lost


def with_published_scores(rows: DataFrame, published: DataFrame) -> tuple[DataFrame, DataFrame]:
    """Split a day's rows into those that were published and those that have arrived since.

    The published rows get the scores that they were published with, and keep their current labels.
    """
    predicted = [name for name in published.columns if name not in event_columns(published)]
    scores = published.select(*SAME_ROW, *predicted)
    kept = rows.join(scores, SAME_ROW, "inner").select(*event_columns(rows), *predicted)
    return kept, rows.join(scores, SAME_ROW, "left_anti")


STAGE = Stage(
    "score",
    version=1,
    writes=("predictions",),
    reads=lambda config: dict.fromkeys(["ingest", "features", "stats", "train"], (0, 0)),
    build=build,
    follows_events=True,
    uses_model=True,
    publishes=True,
)
