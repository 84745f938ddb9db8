"""Plan a run for the model that is in service, so that nothing is trained."""

from dataclasses import replace
from datetime import date

from pipelines import nightly
from pipelines.config import Config
from pipelines.engine.run import Run
from pipelines.engine.serving import ModelKey
from pipelines.engine.stage import Stage
from pipelines.runtime.errors import DibError
from pipelines.state import preparing_to_write


def run_in_service(
    config: Config, day: date, until: str, force: bool = False
) -> tuple[Run, list[Stage], ModelKey]:
    """Return a run that needs the stage `until` for the day, the stages to build, and the model.

    Only a model that has passed its audits is in service.
    """
    stages = [stage for stage in nightly.leading_to(until, config) if not stage.trains]
    with preparing_to_write(config, stages, day, force) as state:
        model = state.models.in_service(day)
    if not model:
        raise DibError(f"no model is in service on {day}; run `dib run` or `dib recommend` first")
    given = replace(state.plan_inputs, fixed_models={day: model})
    run = replace(state, plan_inputs=given).new_run()
    run.plan.aim_at([until], [day])
    if not run.plan.needed[until]:
        raise DibError(f"the days before {day} have no rows; {nightly.coverage(run.plan)}")
    return run, stages, model
