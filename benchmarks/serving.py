"""One request to the scorer: a user's values and the candidates', to scores."""

import statistics
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.timing import seconds
from dib import Project
from dib_model.batch import ITEM, ITEM_ID
from dib_serving.scorer import Scorer
from pipelines.runtime.session import start_spark
from pipelines.tools.demo.simulate import simulate
from pipelines.tools.demo.world import World


def measure(candidates: int, requests: int) -> dict[str, float]:
    """With the demo's model, on one thread."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        world = World()
        conf = simulate(start_spark({}, workers=2), world, Path(folder))
        project = Project(conf, "train.epochs=1")
        project.run(world.last_day)
        scorer = Scorer(project.export(world.last_day))
        rows = project.table("features", world.last_day).toArrow().to_pandas()
        scores = project.table("predictions").toArrow().to_pandas().set_index("event_id").score
    error = abs(scorer.score(rows) - scores[rows.event_id]).max()
    times = []
    for seed in range(requests):
        some = rows.sample(candidates, replace=True, random_state=seed)
        items = {name: some[name].to_numpy() for name in scorer.encoder.names(ITEM_ID, ITEM)}
        times.append(1000 * seconds(scorer.score, items, some.iloc[0].to_dict()))
    return {
        "median_ms": statistics.median(times),
        "p99_ms": statistics.quantiles(times, n=100)[-1],
        "millionths_off_at_most": 1e6 * error,
    }
