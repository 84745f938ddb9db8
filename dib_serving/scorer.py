"""Scores from a folder that `dib export` wrote."""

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

FORMAT = 1
MANIFEST, MODEL, TIME = "serving.json", "model.onnx", "event_time"
FLAGS = pa.array(["true", "false"])


def flag_spellings(encoder: Encoder) -> Iterator[tuple[str, pa.Array]]:
    """The fields whose log has its flags in another case, as pandas and Excel save them."""
    for field, vocabulary in zip(encoder.fields, encoder.values, strict=True):
        each = (FLAGS, pc.utf8_capitalize(FLAGS), pc.utf8_upper(FLAGS))
        known = [one for one in each if np.isin(vocabulary, hashed(one)[0]).any()]
        if KINDS[field.kind].is_one_token and known and known[0] is not FLAGS:
            yield field.name, known[0]


class Scorer:
    """Load it once. Any number of threads may then share it."""

    def __init__(self, folder: str | Path, threads: int = 1) -> None:
        folder = Path(folder)
        self.manifest = manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise ValueError(f"{folder} has format {manifest['format']}; upgrade dib")
        self.model_id: str = manifest["model_id"]
        self.inputs: dict[str, str] = manifest["inputs"]  # each one's kind
        self.encoder = Encoder.loads(
            (folder / "encoder.json").read_text(), (folder / "encoder.safetensors").read_bytes()
        )
        self.flags = dict(flag_spellings(self.encoder))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(folder / MODEL, options)

    def score(self, candidates: Any, request: Mapping[str, Any] | None = None) -> NDArray:
        """A score for each candidate. Between them, the two must hold all of `inputs`.

        `candidates` is a DataFrame, or a dict with a sequence for each name. `request` has one
        value for each name, which holds for all candidates.
        """
        request, count = request or {}, len(candidates["item_id"])
        if lacking := [n for n in self.inputs if n not in request and n not in candidates]:
            raise ValueError(f"no value is given for {', '.join(lacking)}; None is an unknown one")
        if not count:
            return np.zeros(0)
        columns: dict[str, pa.Array] = {}
        for name in self.inputs:
            given = candidates[name] if name in candidates else [request[name]]
            if name in candidates and len(given) != count:
                raise ValueError(f"{name} has {len(given)} values, and item_id has {count}")
            columns |= {
                field: read if name in candidates else pa.repeat(read[0], count)
                for field, read in self._read(name, given).items()
            }
        rows = pa.table(self._completed(columns))
        feed = {"ids": self.encoder.ids(rows)} | self.encoder.context(rows)
        wanted = {given.name: feed[given.name] for given in self.session.get_inputs()}
        return self.session.run(None, wanted)[0].astype(float)

    def _read(self, name: str, given: Any) -> dict[str, pa.Array]:
        try:
            if name != TIME:
                kind, separator = self.inputs[name], self.manifest["list_separator"]
                return {name: KINDS[kind].column(getattr(given, "values", given), separator)}
            clocks = [values.clock(moment, self.manifest["timezone"]) for moment in given]
            return {f: pa.array([clock[f] for clock in clocks]) for f in self.manifest["time"]}
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} is not {self.inputs[name]}: {error}") from None

    def _completed(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """With crosses, and with a counter's starting value where its key has no history."""
        for name, spellings in self.flags.items():
            flag = pc.index_in(columns[name], FLAGS)
            columns[name] = pc.coalesce(spellings.take(flag), columns[name])
        for name, parts in self.manifest["crosses"].items():
            rows = zip(*(columns[part].to_pylist() for part in parts), strict=True)
            columns[name] = pa.array(list(map(values.crossed, rows)))
        for name, (key, start) in self.manifest["counters"].items():
            if columns[name].null_count:
                counted = columns[name].fill_null(start)
                for part in key:
                    counted = pc.if_else(columns[part].is_valid(), counted, None)
                columns[name] = counted
        return columns
