"""Reads a YAML file and `--set` overrides into a validated config, or fails with one clear line."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pipelines.config.schema import Config
from pipelines.runtime import secrets
from pipelines.runtime.errors import DibError, suggest

MAX_BYTES, MAX_VALUES = 2**20, 100_000


def load_config(path: Path | str, overrides: Sequence[str] = ()) -> Config:
    """Read the config file, apply the overrides and validate the result.

    Each override has the form `train.seed=1`, and its value is YAML. Relative paths start from the
    file's folder.
    """
    path = Path(path)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DibError(f"{path}: a config may be 1 MiB at most")
        document = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise DibError(f"cannot read the config {path}: {error.strerror}") from None
    if not isinstance(document, dict):
        raise DibError(f"{path}: expected keys such as `warehouse` and `log`")
    for override in overrides:
        apply_override(override, document)
    secrets.remember(document)
    # A section whose keys are all commented out reads as null.
    document = {key: value for key, value in document.items() if value is not None}
    try:
        return Config.model_validate(document, context={"folder": path.parent})
    except ValidationError as error:
        raise DibError(f"{path}: {'; '.join(map(explain_error, error.errors()[:20]))}") from None


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """Parse YAML within the limits on its size. `origin` names the text in error messages."""
    try:
        loader = yaml.SafeLoader(text)
        if (root := loader.get_single_node()) is None:
            return None
        # Count the values before building them, since building copies what a merge key refers to.
        if next(islice(nodes(root), MAX_VALUES, None), None):
            raise DibError(f"{origin}: a config may have {MAX_VALUES:,} values at most")
        return loader.construct_document(root)
    except ValueError as error:  # such as the date 2026-02-30
        raise DibError(f"{origin}: not valid YAML: {error}") from None
    except RecursionError:
        raise DibError(f"{origin}: its values are nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DibError(f"{origin}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise DibError(f"{origin}: not a text file; save it as UTF-8") from None


def nodes(node: yaml.Node) -> Iterator[yaml.Node]:
    """Yield the node and every value within it, as often as each is referred to.

    Through aliases, that can be billions of values. A key that is not a plain name is refused, and
    so is a repeated key, of which YAML would keep only the last.
    """
    yield node
    if isinstance(node, yaml.SequenceNode):
        for part in node.value:
            yield from nodes(part)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(None, None, "a key must be a name", node.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is repeated", key.start_mark)
            seen.add(key.value)
            yield from nodes(value)


def apply_override(override: str, document: Any) -> None:
    """Set one `KEY=VALUE` in the document, in place, and create any section that is missing.

    The key is a path with dots. A number in it is an index into a list.
    """
    key, equals, value = override.partition("=")
    if not equals:
        raise DibError(
            f"--set {re.split('[ :]', key)[0]}: expected KEY=VALUE, such as train.seed=1"
        )
    # Spark's own keys contain dots, so everything after `spark.` is one key.
    *parents, last = key.split(".", 1 if key.startswith("spark.") else -1)
    try:
        for parent in parents:
            step = int(parent) if isinstance(document, list) else parent
            if isinstance(document, dict) and document.get(step) is None:
                document[step] = {}
            document = document[step]
        document[int(last) if isinstance(document, list) else last] = parse_yaml(
            value, f"--set {key}"
        )
    except TypeError, ValueError, IndexError:
        raise DibError(f"--set {key}: the config has no section {'.'.join(parents)}") from None


def explain_error(error: ErrorDetails) -> str:
    """Turn one of pydantic's errors into a short message that names the config's key."""
    *parents, last = error["loc"] or ("config",)
    key = ".".join(map(str, [*parents, last]))
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"unknown key {key}; {suggest(str(last), keys_under(parents))}"
    if error["type"] == "missing":
        return f"{key} is required"
    return f"{key}: {error['msg'].removeprefix('Value error, ')}"


def keys_under(parents: Sequence[str | int]) -> list[str]:
    """Return the keys that are allowed in the section at the path `parents`.

    This relies on each section's class being named for its key: `dimensions` holds `Dimension`s.
    """
    schema = Config.model_json_schema()
    if parents[:1] == ["outcomes"]:  # the next key is the user's own name
        return list(schema["$defs"]["OutcomeLog" if parents[2:] else "Outcome"]["properties"])
    if names := [parent.capitalize() for parent in parents if isinstance(parent, str)]:
        schema = schema["$defs"].get(names[-1]) or schema["$defs"][names[-1].removesuffix("s")]
    return list(schema["properties"])
