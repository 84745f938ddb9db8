"""`./pixiw run bench`."""

import json
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.callback()
def bench() -> None:
    """Time dib and a peer in turn, on the same data, architecture, precision and threads."""


@app.command()
def train(
    fields: Annotated[int, typer.Option(min=3)] = 100,
    rank: Annotated[int, typer.Option(min=0, help="Of the cross layers; 0 is full rank.")] = 64,
    steps: Annotated[int, typer.Option(min=1)] = 20,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """The DIB training step on DCN-V2, against TorchRec with FBGEMM, compiled."""
    from benchmarks.train import measure

    result = measure(fields, rank or None, steps)
    if as_json:
        print(json.dumps(result))
    else:
        print(f"dib       {result['dib_rows_per_s']:10,.0f} rows/s")
        print(f"TorchRec  {result['peer_rows_per_s']:10,.0f} rows/s")
        print(f"ratio     {result['ratio']:10.2f}")


app()
