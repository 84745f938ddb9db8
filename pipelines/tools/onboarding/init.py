"""`dib init`: proposes a commented config from samples of the files."""

import os
import shlex
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import yaml
from pyspark.sql import SparkSession

from pipelines.io.names import mentioned_columns
from pipelines.io.sources.csv_files import OPEN_QUOTE, SWALLOWED_ROWS
from pipelines.io.sources.settings import Source
from pipelines.runtime import s3
from pipelines.runtime.console import activity
from pipelines.runtime.errors import DibError, suggest
from pipelines.runtime.session import prepare, start_spark
from pipelines.stages.features.declared import MAX_FIELDS
from pipelines.tools.onboarding import fields
from pipelines.tools.onboarding.attention import MAX_CONTEXT_VALUES, differences
from pipelines.tools.onboarding.item_lists import one_row_per_item
from pipelines.tools.onboarding.keys import find_key, stem
from pipelines.tools.onboarding.outcomes import find_outcomes
from pipelines.tools.onboarding.roles import CONTEXTS, Roles, find_roles, header_names
from pipelines.tools.onboarding.sample import Sample, draw

ROLE_NOTES = {
    "user": "who saw it; without one there are no lists by user",
    "item": "what was shown",
    "label": "whether it was clicked",
    "time": "when; without one, the rows are split by share",
    "position": "where it was shown; most of the debiasing needs this",
    "propensity": "the logged chance of showing it there",
    "uniform": "true for rows shown at random",
    "shuffled": "true for the ranker's own items in a random order",
    "request": "what rows shown together share; without it, their times tell",
    "ranker_score": "the logging ranker's own score, which helps training",
}
ANY_DAY = date(2000, 1, 2)  # for a log with no time
MAX_TEXTS = 4  # each two of them make a further field
BUILT_IN_FIELDS = 30  # room kept for the fields that dib adds, such as ids and counters


@dataclass
class Proposal:
    """All that `dib init` has guessed, from which the config is written."""

    roles: Roles
    separator: str
    dimensions: list[dict] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by column
    contexts: dict[str, str] = field(default_factory=dict)  # the reason, by column
    outcomes: dict[str, dict[str, str]] = field(default_factory=dict)  # as in the config

    def take(self, name: str, kind: str, why_not: str | None) -> None:
        """Add the column as a field, or leave it out if `why_not` or the field limit says so."""
        if kind == "text" and list(self.kinds.values()).count(kind) >= MAX_TEXTS:
            why_not = why_not or f"is free text, and {MAX_TEXTS} such fields are proposed already"
        if len(self.kinds) >= MAX_FIELDS - BUILT_IN_FIELDS:
            why_not = why_not or f"would pass the limit of {MAX_FIELDS:,} fields"
        (self.left_out if why_not else self.kinds)[name] = why_not or kind

    @property
    def day(self) -> str:
        """Return the date to suggest for the first `dib run`.

        It is the sample's last day with more than a few stray rows. If there is no earlier such day
        to train on, a placeholder is returned.
        """
        if "time" not in self.roles.config:
            return str(ANY_DAY)
        days = self.roles.days
        full_days = days[days >= days.median() / 10]
        return str(full_days.index[-1]) if len(full_days) > 1 else "YYYY-MM-DD"


def init(
    log: Source,
    sources: Sequence[Source],
    role_flags: Mapping[str, str],
    keys: Sequence[str],
    out: Path,
) -> str:
    """Sample the files, write a proposed config to `out`, and return a summary for the user.

    `sources` are the dimensions, and `keys` has a `--key` for each of them or is empty.
    `role_flags` has the values of flags such as `--user`, by role.
    """
    if out.exists():
        raise DibError(f"{out} exists; remove it, or name another with --out")
    if not out.parent.is_dir():
        raise DibError(f"--out: there is no folder {out.parent}")
    for role in sorted(role_flags.keys() - {*ROLE_NOTES, "time_format"}):
        raise DibError(f"there is no role {role!r}; {suggest(role, ROLE_NOTES)}")
    if keys and len(keys) != len(sources):
        raise DibError("give --key once for each dimension, in their order, or not at all")
    s3.connect({}, paths := [source.path for source in (log, *sources) if source.path])
    with activity("Sampling the files"):
        prepare(spark := start_spark({}, 1, paths), "UTC")
        expected = header_names().union(*map(mentioned_columns, [*role_flags.values(), *keys]))
        log, sample = draw_with_quoting(spark, log, "log", expected)
        sample = one_row_per_item(sample, role_flags)
        roles = find_roles(sample, role_flags)
        expected |= {"id", *sample.names}
        drawn = [draw_with_quoting(spark, source, "dimension", expected) for source in sources]
        sources, samples = [source for source, _ in drawn], [rows for _, rows in drawn]
        proposal = propose(sample, roles, samples, keys)

    def portable(source: Source) -> dict:
        """Return the source's config, with a relative path if it lies under the config's folder."""
        if not source.path:
            return source.model_dump(exclude_defaults=True)
        is_near = Path(source.path).is_relative_to(out.resolve().parent)
        path = os.path.relpath(source.path, out.resolve().parent) if is_near else source.path
        return source.model_dump(exclude_defaults=True) | {"path": path}

    dimensions = [
        portable(s) | details for s, details in zip(sources, proposal.dimensions, strict=True)
    ]
    conf = f"--conf {shlex.quote(str(out))}"
    run = f"dib run {conf} --date {proposal.day}"
    out.write_text(config_text(proposal, portable(log), dimensions, run), encoding="utf-8")
    return "\n".join(
        [
            f"Wrote {out}, with {len(proposal.kinds)} fields",
            *(f"  {role}: {value}" for role, value in roles.config.items()),
            *(f"  context: {name} ({why})" for name, why in proposal.contexts.items()),
            *(f"  no {role}: {note}" for role, note in roles.notes.items()),
            *(f"  left out: {name} {why}" for name, why in proposal.left_out.items()),
            *(f"  outcome, commented out: {name}" for name in proposal.outcomes),
            f"Read it, and then:\n  dib check {conf}\n  {run}",
        ]
    )


def draw_with_quoting(
    spark: SparkSession, source: Source, key: str, expected: Collection[str]
) -> tuple[Source, Sample]:
    """Draw a sample. Where quotes do not close on their lines, the returned source proposes that
    values hold line breaks or, if that would swallow rows, that quotes are ordinary text."""
    attempt = source
    for fault, options in ((OPEN_QUOTE, {"multiLine": "true"}), (SWALLOWED_ROWS, {"quote": ""})):
        try:
            return attempt, draw(spark, attempt, key, expected)
        except DibError as error:
            if fault not in str(error):
                raise
        attempt = source.model_copy(update={"options": source.options | options})
    return attempt, draw(spark, attempt, key, expected)


def propose(
    log: Sample, roles: Roles, dimensions: Sequence[Sample], keys: Sequence[str]
) -> Proposal:
    """Propose the fields and the contexts, and how each dimension joins the log.

    A dimension gets a prefix if one of its columns has a name that is already in use.
    """
    proposal = Proposal(roles, fields.list_separator([log, *dimensions]))
    role_columns = set().union(
        *(mentioned_columns(roles.config.get(role, "")) for role in ROLE_NOTES)
    )
    for name in (name for name in log.names if name not in role_columns):
        kind = fields.kind_of(log, name, proposal.separator)
        proposal.take(name, kind, fields.why_unfit_in_log(log, name, kind, roles.label))

    suspects = [name for name, why in proposal.left_out.items() if "an outcome" in why]
    proposal.outcomes = find_outcomes(log, suspects, roles.label)
    proposal.contexts = contexts(log, roles, [n for n in log.names if n in proposal.kinds])

    leaking = set().union(
        *(mentioned_columns(roles.config.get(role, "")) for role in ("label", "position"))
    )
    joinable = {name: log.read(name, "id").dropna() for name in log.names if name not in leaking}
    for number, sample in enumerate(dimensions):
        dimension = find_key(sample, joinable, roles.config, keys[number] if keys else None)
        key_columns = [dimension.get(key) for key in ("key", "valid_from", "snapshot_date")]
        names = [name for name in sample.names if name not in key_columns]
        if (log_key := dimension.get("log_key", dimension["key"])) in proposal.kinds:
            proposal.kinds[log_key] = "categorical"
        if any(name in {*joinable, *leaking} and not name.startswith("unnamed") for name in names):
            prefix = f"{stem(sample.path)}_"
            is_taken = any(name.startswith(prefix) for name in joinable)
            dimension["prefix"] = f"{prefix}{number + 1}_" if is_taken else prefix
        for name in names:
            kind, field_name = (
                fields.kind_of(sample, name, proposal.separator),
                dimension.get("prefix", "") + name,
            )
            proposal.take(field_name, kind, fields.why_unfit_in_dimension(sample, name, kind))
            joinable[field_name] = sample.read(name, "id").dropna()
        proposal.dimensions.append(dimension)
    return proposal


def contexts(log: Sample, roles: Roles, names: Sequence[str]) -> dict[str, str]:
    """Return the columns to propose for `log.context`, each with the reason.

    They are named like a context, or their values differ in how clicks fall with position.
    """
    position = roles.config.get("position")
    if position not in log.names or roles.label is None:
        return {}
    few_valued = (name for name in names if log.text[name].nunique() <= MAX_CONTEXT_VALUES)
    reasons = {name: "is named like one" for name in few_valued if CONTEXTS.search(name)}
    return reasons | dict(differences(log.text, names, roles.label, log.read(position, "number")))


def inline_yaml(value: object) -> str:
    """Return the value as YAML on one line."""
    style = '"' if not str(value).isprintable() else None
    dumped = yaml.safe_dump(
        [value],
        default_flow_style=True,
        default_style=style,
        allow_unicode=True,
        sort_keys=False,
        width=2**30,
    )
    return dumped.strip()[1:-1]


def config_text(proposal: Proposal, log: dict, dimensions: Sequence[dict], run_command: str) -> str:
    """Return the proposal as the text of a YAML config, with comments that explain it."""
    roles = proposal.roles
    lines = [
        "# Proposed by `dib init` from a sample of the files. docs/configuration.md has every key.",
        f"#   {' '.join(run_command.split())}",
        "warehouse: warehouse  # where the tables go",
        "timezone: UTC  # where a day begins, and the zone of times that have none",
        "\nlog:",
        *(f"  {key}: {inline_yaml(value)}" for key, value in log.items()),
    ]
    for role, note in (ROLE_NOTES | roles.notes).items():
        value = roles.config.get(role)
        lines.append(
            f"  {role}: {inline_yaml(value)}  # {note}" if value else f"  # {role}:  # {note}"
        )
    if proposal.contexts:
        lines.append(
            f"  context: {inline_yaml(list(proposal.contexts))}  # attention differs by these"
        )
    else:
        lines.append(
            "  # context: []  # columns that change how attention falls, such as a surface"
        )
    if pattern := roles.config.get("time_format"):
        lines.append(f"  time_format: {inline_yaml(pattern)}")
    if dimensions:
        lines += ["\ndimensions:", *(f"  - {inline_yaml(dimension)}" for dimension in dimensions)]
    lines += ["\n# Name only what is known when the item is shown.", "fields:"]
    for kind in dict.fromkeys(["categorical", "numeric", "multi", *proposal.kinds.values()]):
        names = [name for name, field_kind in proposal.kinds.items() if field_kind == kind]
        wrapped = textwrap.wrap(
            f"  {kind}: {inline_yaml(names)}", 100, subsequent_indent="    ", break_long_words=False
        )
        lines += wrapped
    if proposal.separator != ",":
        lines.append(f"  list_separator: {inline_yaml(proposal.separator)}")
    lines += [f"  # Left out: {name} {why}" for name, why in proposal.left_out.items()]
    if proposal.outcomes:
        lines += ["\n# To predict these besides the click, uncomment them.", "# outcomes:"]
        lines += [f"#   {name}: {inline_yaml(keys)}" for name, keys in proposal.outcomes.items()]
    return "\n".join(lines) + "\n"
