"""Scores candidates without Spark, with the model in a folder that `dib export` wrote."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dib_serving import values
from dib_serving.encoder import Encoder
from dib_serving.kinds import KINDS
from dib_serving.kinds.base import hashed

FORMAT = 2
MANIFEST, MODEL, TIME = "serving.json", "model.onnx", "event_time"
FLAGS = pa.array(["true", "false"])


def flag_spellings(encoder: Encoder) -> Iterator[tuple[str, pa.Array]]:
    """Yield each field whose log did not spell its booleans in lower case, with its spelling.

    pandas saves `True` and Excel saves `TRUE`. A request's booleans must be respelled to match the
    vocabulary.
    """
    for field, vocabulary in zip(encoder.fields, encoder.values, strict=True):
        spellings = (FLAGS, pc.utf8_capitalize(FLAGS), pc.utf8_upper(FLAGS))
        in_vocabulary = [
            spelling for spelling in spellings if np.isin(vocabulary, hashed(spelling)[0]).any()
        ]
        if KINDS[field.kind].is_one_token and in_vocabulary and in_vocabulary[0] is not FLAGS:
            yield field.name, in_vocabulary[0]


class Scorer:
    """Scores candidates with an exported model. Load it once, and share it among threads."""

    def __init__(self, folder: str | Path, threads: int = 1) -> None:
        folder = Path(folder)
        self.manifest = manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise ValueError(f"{folder} has format {manifest['format']}; upgrade dib")
        self.model_id: str = manifest["model_id"]
        self.inputs: dict[str, str] = manifest["inputs"]  # the kind of each input, by name
        self.encoder = Encoder.loads(
            (folder / "encoder.json").read_text(), (folder / "encoder.safetensors").read_bytes()
        )
        self.flags = dict(flag_spellings(self.encoder))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(folder / MODEL, options)
        self.outputs = [node.name for node in self.session.get_outputs()]

    def score(self, candidates: Any, request: Mapping[str, Any] | None = None) -> NDArray:
        """Return the click's score for each candidate. The arguments are those of `scores`."""
        return self.scores(candidates, request)["score"]

    def scores(
        self, candidates: Any, request: Mapping[str, Any] | None = None
    ) -> dict[str, NDArray]:
        """Return `score`, and `score_<name>` of each outcome, for each candidate.

        `candidates` is a DataFrame, or a dict with a sequence for each name. `request` has one
        value for each name, which applies to all candidates. Between them, the two must hold every
        name in `inputs`.
        """
        request, count = request or {}, len(candidates["item_id"])
        if missing := [n for n in self.inputs if n not in request and n not in candidates]:
            raise ValueError(f"no value is given for {', '.join(missing)}; None is an unknown one")
        if not count:
            return dict.fromkeys(self.outputs, np.zeros(0))
        columns: dict[str, pa.Array] = {}
        for name in self.inputs:
            raw_values = candidates[name] if name in candidates else [request[name]]
            if name in candidates and len(raw_values) != count:
                raise ValueError(f"{name} has {len(raw_values)} values, and item_id has {count}")
            columns |= {
                field: column if name in candidates else pa.repeat(column[0], count)
                for field, column in self._read(name, raw_values).items()
            }
        rows = pa.table(self._complete_columns(columns))
        feed = {"ids": self.encoder.ids(rows)} | self.encoder.context(rows)
        model_inputs = {node.name: feed[node.name] for node in self.session.get_inputs()}
        results = self.session.run(None, model_inputs)
        return {name: s.astype(float) for name, s in zip(self.outputs, results, strict=True)}

    def _read(self, name: str, raw_values: Any) -> dict[str, pa.Array]:
        """Parse one input's values, and return the columns that they give, by field name.

        The event's time gives a column for each of the model's time fields. Any other input gives
        one column.
        """
        try:
            if name != TIME:
                kind, separator = self.inputs[name], self.manifest["list_separator"]
                return {
                    name: KINDS[kind].column(getattr(raw_values, "values", raw_values), separator)
                }
            clocks = [values.clock(moment, self.manifest["timezone"]) for moment in raw_values]
            return {f: pa.array([clock[f] for clock in clocks]) for f in self.manifest["time"]}
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} is not {self.inputs[name]}: {error}") from None

    def _complete_columns(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Respell booleans as the log did, add crosses and matches, and fill in counters.

        A null counter means that its key has no history, so it gets the counter's starting value.
        If a part of the key is null too, the counter stays null.
        """
        for name, spellings in self.flags.items():
            flag = pc.index_in(columns[name], FLAGS)
            columns[name] = pc.coalesce(spellings.take(flag), columns[name])
        for name, parts in self.manifest["crosses"].items():
            rows = zip(*(columns[part].to_pylist() for part in parts), strict=True)
            columns[name] = pa.array(list(map(values.crossed, rows)))
        for name, parts in self.manifest.get("matches", {}).items():  # format 1 has none
            texts = (columns[part].to_pylist() for part in parts)
            columns[name] = pa.array(list(map(values.overlap, *texts, strict=True)), pa.float64())
        for name, (key, start) in self.manifest["counters"].items():
            if columns[name].null_count:
                filled = columns[name].fill_null(start)
                for part in key:
                    filled = pc.if_else(columns[part].is_valid(), filled, None)
                columns[name] = filled
        return columns
