"""`dib export`: the model in service as a folder for the scorer, and the day's features by key."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path

from dib_serving.scorer import FORMAT, MANIFEST, MODEL, TIME
from pipelines import nightly, s3, storage
from pipelines.building import build_needed
from pipelines.config import Config
from pipelines.console import activity
from pipelines.errors import DibError
from pipelines.features import declared
from pipelines.fingerprint import ModelKey
from pipelines.plan import Plan
from pipelines.recommend import job as recommend
from pipelines.serving.keyed_features import publish_features
from pipelines.serving.onnx_model import write_onnx
from pipelines.stage import Stage, day_claims
from pipelines.survey import Run, surveying
from pipelines.tables import Warehouse
from pipelines.train.registry import check_fields, model_folder
from pipelines.train.store import load_encoder, load_model, load_part, save_part

# No nightly run builds it: it is a stage only to say what it reads.
EXPORT = Stage(
    "export",
    writes=(),
    reads=lambda config: {n: days for n, days in recommend.reads(config).items() if n != "train"},
    depends_on=lambda config, _: None,
    follows_events=False,
    build=lambda job: {},
)


def export(config: Config, day: date, out: str | None = None) -> str:
    """Returns the model's folder, within `out`. Only a model that has passed its audits is in
    service, so nothing is trained."""
    s3.connect(config.spark, [out or ""])
    stages = nightly.leading_to("features", config)
    with surveying(config, stages, day) as survey:
        plan, model = Plan(nightly.STAGES, config, survey.facts, []), survey.ledger.in_service(day)
    if not model:
        raise DibError(f"no model is in service on {day}; run `dib run` or `dib recommend` first")
    check_fields(config, survey.warehouse, model)
    inputs = plan.inputs(EXPORT, [day])
    if not inputs["ingest"]:
        raise DibError(f"the days before {day} have no rows; {nightly.coverage(plan)}")
    for name, days in inputs.items():
        plan.aim_at([name], days)
    plan.aim_at(["features"], [day - timedelta(1)])  # building them audits the dimensions
    run = Run(**vars(survey), plan=plan)
    build_needed(run, stages)

    with (
        run.warehouse.claims.hold(reads=day_claims(inputs)),
        activity(f"Features as of {day}") as report,
        run.job(EXPORT, {day: ""}, report) as job,
    ):
        tables = publish_features(job)
    folder = f"{out or run.warehouse.path('serving')}/{model.model_id}"
    if not storage.exists(f"{folder}/{MANIFEST}"):
        with activity(f"Exporting {model.model_id}"):
            write_folder(config, run.warehouse, model, tables, folder)
    return folder


def write_folder(
    config: Config,
    warehouse: Warehouse,
    key: ModelKey,
    tables: Mapping[str, Sequence[str]],
    folder: str,
) -> None:
    """The manifest marks the folder as whole, so it comes last."""
    source = model_folder(warehouse, key)
    model, (fs, path) = load_model(source), storage.filesystem(folder)
    with tempfile.TemporaryDirectory() as draft:
        write_onnx(model, Path(draft, MODEL))
        for file in Path(draft).iterdir():
            fs.put_file(str(file), f"{path}/{file.name}")
    save_part(folder, "encoder", *load_part(source, "encoder"))
    described = manifest(config, load_encoder(source).names(), model.method.learns)
    whole = {"format": FORMAT, "model_id": key.model_id, "tables": tables} | described
    storage.write(f"{folder}/{MANIFEST}", json.dumps(whole, indent=1).encode())


def manifest(config: Config, fields: Sequence[str], learns: bool) -> dict:
    """What the scorer must be given, and what it works out from that."""
    crosses = {name: key for name, key in declared.crosses(config).items() if name in fields}
    counters = {name: own for name, own in declared.counters(config).items() if name in fields}
    parts = [
        name for key in [*crosses.values(), *(k for k, _ in counters.values())] for name in key
    ]
    needed, kinds = dict.fromkeys([*fields, *parts]), dict(declared.declared_fields(config))
    clocked = [name for name in declared.time_fields(config) if name in needed]
    inputs: dict[str, str] = {
        name: kinds.get(name, "categorical") for name in needed if name not in {*crosses, *clocked}
    }
    if clocked:
        inputs[TIME] = "a time"
    if not learns:
        inputs |= {"_clicks": "numeric", "_popularity": "numeric"}
    return {
        "inputs": inputs,
        "timezone": config.timezone,
        "list_separator": config.fields.list_separator,
        "time": clocked,
        "crosses": crosses,
        "counters": counters,
    }
