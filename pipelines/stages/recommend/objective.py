"""Split `recommend.objective` into what Spark computes for each item, and what torch for each pair.

Any part without a score is a term, which may be any SQL. The formula that joins the terms and the
scores may use arithmetic, a few functions, and conditions.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

from sqlglot import exp

from pipelines.runtime import sql
from pipelines.runtime.errors import DibError

if TYPE_CHECKING:
    from torch import Tensor

KEY = "recommend.objective"
# Each operation's function in torch.
FUNCTIONS: dict[type[exp.Expr], str] = {
    exp.Add: "add",
    exp.Sub: "sub",
    exp.Mul: "mul",
    exp.Div: "div",
    exp.Neg: "neg",
    exp.Pow: "pow",
    exp.Sqrt: "sqrt",
    exp.Exp: "exp",
    exp.Ln: "log",
    exp.Abs: "abs",
    exp.Least: "fmin",
    exp.Greatest: "fmax",
    exp.GT: "gt",
    exp.GTE: "ge",
    exp.LT: "lt",
    exp.LTE: "le",
    exp.EQ: "eq",
    exp.And: "minimum",
    exp.Or: "fmax",
}
UNARY = ("neg", "sqrt", "exp", "log", "abs")
# A formula is a score's or a term's name, or else a function's name and its arguments.
type Formula = str | tuple[str, list[Formula]]


@dataclass(frozen=True)
class Objective:
    formula: Formula
    terms: dict[str, str]  # each one's SQL, by its name in the formula
    scores: set[str]  # those that the formula reads


def split_objective(text: str, score_names: Collection[str]) -> Objective:
    """Parse the objective. Refuse one that has no score, or does with one what torch cannot."""
    terms: dict[str, str] = {}

    def scores_in(node: exp.Expr) -> set[str]:
        return {name.lower() for name in sql.columns_of(node)}.intersection(score_names)

    def formula(node: exp.Expr) -> Formula:
        if not scores_in(node):
            terms[name := f"_term{len(terms)}"] = node.sql(sql.DIALECT, comments=False)
            return name
        if isinstance(node, exp.Column):
            return node.name.lower()
        if isinstance(node, exp.Paren):
            return formula(node.this)
        if isinstance(node, exp.If | exp.Case):
            is_case = isinstance(node, exp.Case)
            result = formula(node.args.get("default" if is_case else "false") or exp.Null())
            for branch in reversed(node.args["ifs"] if is_case else [node]):
                holds = node.this.eq(branch.this) if is_case and node.this else branch.this
                result = "where", [formula(holds), formula(branch.args["true"]), result]
            return result
        if type(node) not in FUNCTIONS:
            raise DibError(
                f"{KEY}: cannot compute {node.sql(sql.DIALECT)!r:.100}; a score takes + - * /, "
                "pow, sqrt, exp, ln, abs, least, greatest, comparisons, if and case"
            )
        arguments = node.this, node.args.get("expression"), *node.expressions
        return FUNCTIONS[type(node)], [formula(part) for part in arguments if part is not None]

    tree = sql.parse(KEY, text)
    if not (scores := scores_in(tree)):
        known = ", ".join(score_names)
        raise DibError(f"{KEY}: {text!r:.200} has no score in it; the scores are {known}")
    return Objective(formula(tree), terms, scores)


def evaluate(formula: Formula, values: Mapping[str, Tensor]) -> Tensor:
    """Compute the formula from the `values` of its scores and terms. NaN stands for null."""
    import torch

    if isinstance(formula, str):
        return values[formula]
    function, arguments = formula[0], [evaluate(part, values) for part in formula[1]]
    if function == "where":
        return torch.where(arguments[0] > 0, arguments[1], arguments[2])
    if function in UNARY:
        return getattr(torch, function)(*arguments)
    return reduce(getattr(torch, function), arguments).float()
