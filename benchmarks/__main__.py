"""`./pixiw run bench`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True)

Fields = Annotated[int, typer.Option(min=3)]
Rows = Annotated[int, typer.Option(min=1000)]
LogRows = Annotated[
    int, typer.Option(min=30_000, help="Of 30 days. Below 1.1M, dib continues no model.")
]
LogFields = Annotated[int, typer.Option(min=5)]
Rounds = Annotated[int, typer.Option(min=1)]
Steps = Annotated[int, typer.Option(min=1, help="In a round.")]
Seeds = Annotated[list[int] | None, typer.Option(min=0, help="Repeat it; by default 1, 2 and 3.")]
AsJson = Annotated[bool, typer.Option("--json")]
Data = Annotated[Path, typer.Option(help="The folder of the public data sets.")]
DATA = Path("../shared/data")


@app.callback()
def bench() -> None:
    """Time dib and a peer in turn, on the same data, architecture, precision and threads."""


@app.command()
def train(
    fields: Fields = 100,
    rank: Annotated[int, typer.Option(min=0, help="Of the cross layers; 0 is full rank.")] = 64,
    steps: Steps = 8,
    rounds: Rounds = 3,
    as_json: AsJson = False,
) -> None:
    """DIB training on DCN-V2 from Parquet, against TorchRec with FBGEMM, compiled."""
    sys.path.insert(0, str(Path(__file__).parents[1] / ".pixi/peers-torch"))  # FBGEMM needs it
    from benchmarks.train import measure

    show(measure(fields, rank or None, steps, rounds), as_json)


@app.command()
def ranks(
    fields: Fields = 100,
    batch: Annotated[int, typer.Option(min=2, help="Of both ranks.")] = 4096,
    steps: Steps = 16,
    rounds: Rounds = 3,
    as_json: AsJson = False,
) -> None:
    """Two ranks against one, with the wait for data and the bytes exchanged."""
    from benchmarks.ranks import measure

    show(measure(fields, batch, steps, rounds), as_json)


@app.command()
def methods(rows: Rows = 10_000, fields: Fields = 100, as_json: AsJson = False) -> None:
    """An epoch of each method."""
    from benchmarks.methods import measure

    show(measure(rows, fields), as_json)


@app.command()
def features(rows: LogRows = 2_000_000, fields: LogFields = 20, as_json: AsJson = False) -> None:
    """The features stage of a first run, against the hand-written pipeline's."""
    from benchmarks.night import measure_features

    show(measure_features(rows, fields), as_json)


@app.command()
def encoding(
    rows: Rows = 300_000, fields: Fields = 100, rounds: Rounds = 3, as_json: AsJson = False
) -> None:
    """Vocabulary, bins, encoding and export, against StringIndexer and QuantileDiscretizer."""
    from benchmarks.encoding import measure

    show(measure(rows, fields, rounds), as_json)


@app.command()
def score(
    rows: Rows = 300_000, fields: Fields = 100, rounds: Rounds = 3, as_json: AsJson = False
) -> None:
    """Scoring from Delta to Delta, against Spark ML's encoding and predict_batch_udf."""
    from benchmarks.score import measure

    show(measure(rows, fields, rounds), as_json)


@app.command()
def topk(rows: LogRows = 2_000_000, fields: LogFields = 20, as_json: AsJson = False) -> None:
    """The recommend stage, against the hand-written pipeline's."""
    from benchmarks.night import measure_lists

    show(measure_lists(rows, fields), as_json)


@app.command()
def retrieval(
    items: Annotated[int, typer.Option(min=5000)] = 1_000_000, as_json: AsJson = False
) -> None:
    """Each user's best 20 items by retrieval, against dib's own scoring of every item."""
    from benchmarks.retrieval import measure

    show(measure(items), as_json)


@app.command()
def backfill(
    days: Annotated[int, typer.Option(min=2)] = 30,
    rows: Annotated[int, typer.Option(min=10_000, help="Of all days.")] = 100_000,
    as_json: AsJson = False,
) -> None:
    """A backfill of statistics and features, against a nightly run for each day."""
    from benchmarks.backfill import measure

    show(measure(days, rows), as_json)


@app.command()
def scale(
    rows: Annotated[
        list[int] | None, typer.Option(min=10_000, help="Repeat it; by default 1M and 10M.")
    ] = None,
    fields: LogFields = 100,
    users_a_row: Annotated[float, typer.Option(min=0.1, help="In the table of users.")] = 2,
    overrides: Annotated[list[str] | None, typer.Option("--set", help="As in dib run.")] = None,
    as_json: AsJson = False,
) -> None:
    """The whole pipeline on skewed logs of each size."""
    from benchmarks.scale import measure

    show(measure(rows or [10**6, 10**7], fields, users_a_row, overrides or []), as_json)


@app.command()
def lists(
    users: Annotated[int, typer.Option(min=5000)] = 1_000_000,
    items: Annotated[int, typer.Option(min=100)] = 1_000_000,
    fields: LogFields = 10,
    as_json: AsJson = False,
) -> None:
    """The recommend stage on a large catalogue, with no peer."""
    from benchmarks.scale import measure_lists

    show(measure_lists(users, items, fields), as_json)


@app.command()
def night(rows: LogRows = 2_000_000, fields: LogFields = 20, as_json: AsJson = False) -> None:
    """A first run and the next night, against a hand-written pipeline and one copy of the rows."""
    from benchmarks.night import measure

    show(measure(rows, fields), as_json)


@app.command()
def history(rows: Rows = 40_000, as_json: AsJson = False) -> None:
    """A nightly run of so many rows after 120 days of history, against one after 30 days."""
    from benchmarks.scale import measure_history

    show(measure_history(rows, [30, 120]), as_json)


@app.command()
def shop(
    rows: LogRows = 300_000, seed: Annotated[int, typer.Option(min=0)] = 1, as_json: AsJson = False
) -> None:
    """Revenue, new items and search in a simulated shop, against separate models."""
    from benchmarks.shop import measure

    show(measure(rows, seed), as_json)


@app.command()
def continuing(
    rows: Annotated[int, typer.Option(min=10_000, help="Of a simulated window.")] = 400_000,
    seed: Annotated[int, typer.Option(min=0)] = 1,
    nights: Annotated[int, typer.Option(min=2)] = 14,
    data: Data = DATA,
    as_json: AsJson = False,
) -> None:
    """How well continued models rank, beside models that are trained on their whole window."""
    from benchmarks.continuing import measure

    show(measure(rows, seed, nights, data), as_json)


@app.command()
def serving(candidates: Annotated[int, typer.Option(min=1)] = 500, as_json: AsJson = False) -> None:
    """The scorer's latency for one request."""
    from benchmarks.serving import measure

    show(measure(candidates, requests=1000), as_json)


@app.command()
def coverage(
    worlds: Annotated[int, typer.Option(min=2, help="Of each kind.")] = 40,
    rows: Rows = 100_000,
    as_json: AsJson = False,
) -> None:
    """How often the intervals of the lifts hold the truth, for models trained in each world."""
    from benchmarks.coverage import measure

    show(measure(worlds, rows), as_json)


@app.command()
def quality(
    world: Annotated[
        list[str] | None, typer.Option(help="Repeat it; by default all, and music_lab.")
    ] = None,
    rows: Annotated[int, typer.Option(min=10_000, help="Of each simulated log.")] = 280_000,
    seed: Seeds = None,
    trials: Annotated[int, typer.Option(min=1, max=5, help="Settings that a peer tries.")] = 3,
    data: Data = DATA,
    as_json: AsJson = False,
) -> None:
    """The default's ranking beside plain training's and boosted trees', under each kind of bias."""
    from benchmarks.quality.table import MUSIC_LAB, WORLDS, measure

    if set(world or []) - {*WORLDS, MUSIC_LAB}:
        raise typer.BadParameter(f"--world must be one of {', '.join([*WORLDS, MUSIC_LAB])}")
    show(measure(world or [], rows, seed or [1, 2, 3], trials, data), as_json)


@app.command()
def likes(
    methods: Annotated[str, typer.Option(help="Comma-separated.")] = "dib,most_pop,bpr,pd,pda",
    seeds: Rounds = 3,
    data: Data = DATA,
    as_json: AsJson = False,
) -> None:
    """Precision at 20 of lists from KuaiRec's likes, a log of clicks alone."""
    from benchmarks.likes import measure

    show(measure(methods.split(","), seeds, data), as_json)


@app.command()
def drift(
    seed: Seeds = None,
    trials: Annotated[int, typer.Option(min=0, help="Of tuning, for each method.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Recall at 20 of BPR, PD, PDA and the popularity lists, where popularity drifts."""
    from benchmarks.drift import measure

    show(measure(seed or [1, 2, 3], trials), as_json)


def show(result: dict[str, float], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        for name, value in result.items():
            decimals = 3 if value < 1 else 2 if value < 1000 else 0
            print(f"{name.replace('_', ' '):36}{value:12,.{decimals}f}")


app()
