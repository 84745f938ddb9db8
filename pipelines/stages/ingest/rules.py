"""The rules that make a row of the log bad, and the messages that explain them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from pipelines.io.names import RANKER_SCORE, SHUFFLED
from pipelines.io.sources.table import MALFORMED
from pipelines.io.sources.values import (
    TOO_LONG,
    first_overlong_column,
    identifier,
    is_missing,
    is_rounded_id,
)
from pipelines.stages.ingest.item_lists import MAX_ITEMS

BAD_LINE = "malformed: too many or too few values, or bad quoting"
BAD_TIME = "time is not readable; if its year is not first, set time_format, as dd/MM/yyyy"


class Rule(NamedTuple):
    """A check of one role's value. A row for which `broken` is true is rejected with `why`."""

    role: str
    broken: Column
    why: str
    fix: str = ""


def rules_of_rows(roles: Collection[str]) -> list[Rule]:
    """Return the rules for these roles, in order. They read the columns that `parse` makes."""

    def is_present(role: str) -> Column:
        return ~is_missing(F.col(f"_{role}_text"))

    def optional_rule(role: str, is_valid: Column, why: str, fix: str) -> Rule:
        """Return a rule that a missing value passes, and any other only if `is_valid`."""
        return Rule(role, is_present(role) & ~is_valid.eqNullSafe(True), why, fix)

    def lost_digits_rule(role: str) -> Rule:
        rounded = is_rounded_id(identifier(F.col(f"_{role}_text")))
        why = f"{role.replace('key_', 'click key ')} is a float that has lost digits"
        return Rule(role, rounded, why, "save ids as text or as whole numbers")

    position, propensity = F.col("position"), F.col("propensity")
    is_rank = (position == F.floor(position)) & position.between(0, 2**31 - 1)
    is_chance = (propensity > 0) & (propensity <= 1)
    garbled = F.concat_ws("", "user_id", "item_id").contains("\ufffd")
    fill_in, use_expression = (
        "fill it in, or name another column",
        "the role may be an expression, such as",
    )
    is_compound = F.col("item_id").rlike(r"""^(\[[\s\d"'{-].*\]|\{".*\})$""")
    id_roles = [
        role for role in roles if role in ("id", "user", "item", "request") or "key_" in role
    ]
    rules = [
        Rule("time", ~is_present("time"), "time is missing", fill_in),
        Rule("time", F.col("event_date").isNull(), BAD_TIME, "or as yyyyMMddHH"),
        Rule("id", F.col("_id").isNull(), "id is missing", fill_in),
        Rule("item", F.col("item_id").isNull(), "item is missing", fill_in),
        Rule("item", garbled, "user or item is not UTF-8 text; name the encoding under options"),
        Rule(
            "item",
            is_compound,
            f"item is an object, a list among single items, or a list of over {MAX_ITEMS:,}",
            f"{use_expression} items.id or slice(items, 1, 100)",
        ),
        *map(lost_digits_rule, id_roles),
        Rule(
            "label",
            F.col("label").isNull(),
            "label is not 1/0, true/false or yes/no",
            "log.label may be an expression, such as clicks > 0 or rating > 3",
        ),
        optional_rule(
            "position",
            is_rank,
            "position is not 0, 1, 2, ...",
            f"{use_expression} nullif(slot, -1)",
        ),
        optional_rule(
            "propensity",
            is_chance,
            "propensity is not in (0, 1]",
            f"{use_expression} percent / 100",
        ),
        optional_rule(
            "uniform",
            F.col("uniform").isNotNull(),
            "uniform is not true or false",
            f"{use_expression} policy = 'random'",
        ),
        optional_rule(
            "shuffled",
            F.col(SHUFFLED).isNotNull(),
            "shuffled is not true or false",
            f"{use_expression} policy = 'shuffle'",
        ),
        optional_rule(
            "ranker_score", F.col(RANKER_SCORE).isNotNull(), "ranker_score is not a number", ""
        ),
    ]
    return [rule for rule in rules if rule.role in roles]


def reason(rules: Sequence[Rule], columns: Sequence[str]) -> Column:
    """Return why a row cannot be used, or null for a good row.

    A malformed line comes first, then too long a value in `columns`, then the first broken rule.
    """
    malformed = F.when(F.col(MALFORMED).isNotNull(), BAD_LINE)
    too_long = F.concat(first_overlong_column(columns), F.lit(f" {TOO_LONG}"))
    return F.coalesce(malformed, too_long, *(F.when(rule.broken, rule.why) for rule in rules))


def example(rules: Sequence[Rule], roles: dict[str, str]) -> Column:
    """Return a bad row's message for the user: the offending value, the reason and the fix."""

    def message(rule: Rule) -> Column:
        value = F.substring(F.coalesce(f"_{rule.role}_text", F.lit("")), 1, 100)
        before, after = (
            f"{roles[rule.role]} is '",
            f"': {rule.why}{'; ' * bool(rule.fix)}{rule.fix}",
        )
        return F.when(F.col("_reason") == rule.why, F.concat(F.lit(before), value, F.lit(after)))

    line = F.concat_ws(": ", "_reason", F.substring(MALFORMED, 1, 300))
    return F.coalesce(*map(message, rules), line)
