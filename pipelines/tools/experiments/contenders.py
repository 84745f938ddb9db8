"""The names that `dib compare` takes: a method, and perhaps a suffix that varies it."""

from dataclasses import dataclass, field, replace
from typing import Any

from dib_model.settings import Policy
from pipelines.config import Config
from pipelines.runtime.errors import DibError, suggest
from pipelines.stages.train.settings import Train

ABLATIONS: dict[str, dict[str, Any]] = {
    **{f"no-{letter}": {"without_terms": (letter,)} for letter in "abcd"},
    "biased": {"position_term": False, "conformity": 0.0},
}
POLICIES = {
    "a": [Policy(popularity_weight=w) for w in (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)],
    "xquad": [Policy(reranker="xquad", reranker_weight=w) for w in (0.05, 0.1, 0.2, 0.4, 0.8)],
    "pc": [Policy(reranker="compensation", reranker_weight=w) for w in (0.01, 0.03, 0.1, 0.3, 1)],
}


@dataclass(frozen=True)
class Contender:
    """One entry of a comparison: how its model is trained, and how its lists may be ranked."""

    settings: Train  # tuning starts from these
    policies: list[Policy]  # the validation day chooses among them
    ablation: dict[str, Any] = field(default_factory=dict)  # settings to override after tuning


def contender(config: Config, backbone: str, name: str) -> Contender:
    """Parse a name such as `ips`, `dib-no-a` or `plain-xquad` into a contender.

    The part before the first hyphen is the method. The rest names an ablation, or a set of ranking
    policies to choose from.
    """
    method, _, suffix = name.partition("-")
    if method == "dib" and suffix.startswith("no-"):  # the letters are those of the paper's loss
        method = "dib_published"
    try:
        settings = replace(config.train, backbone=backbone, method=method)
    except ValueError as error:
        raise DibError(f"cannot compare {name} on {backbone}: {error}") from None
    if suffix and suffix not in (suffixes := {*ABLATIONS, *POLICIES}):
        raise DibError(f"cannot compare {name}: unknown suffix; {suggest(suffix, suffixes)}")
    if suffix.startswith("no-") and method not in ("dib_published", "rdib"):
        raise DibError(
            f"cannot compare {name}: only dib, dib_published and rdib have lettered terms"
        )
    return Contender(settings, POLICIES.get(suffix, [config.recommend]), ABLATIONS.get(suffix, {}))
