"""Parse the config's SQL expressions without Spark, and refuse what is more than an expression."""

from collections.abc import Callable

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError

from pipelines.runtime.errors import DibError

DIALECT = "spark"
# These look beyond one row.
FORBIDDEN = (exp.Query, exp.Window, exp.AggFunc, exp.Star, exp.Explode)


def parse(key: str, text: str) -> exp.Expr:
    """Return the syntax tree of one expression over a row. `key` is its key in the config."""
    try:
        tree, *others = Dialect.get_or_raise(DIALECT).parse_into(exp.Condition, text)
    except SqlglotError, RecursionError:
        raise DibError(f"{key}: {text!r:.200} is not a SQL expression") from None
    if tree is None or others or tree.find(*FORBIDDEN):
        raise DibError(f"{key}: {text!r:.200} must be one expression over the columns of one row")
    return tree


def name_of(column: exp.Column) -> str:
    """Return a column's name, with those of the structs around it."""
    return ".".join(part.name for part in column.parts)


def columns_of(tree: exp.Expr) -> set[str]:
    return set(map(name_of, tree.find_all(exp.Column)))


def spelled(tree: exp.Expr, rename: Callable[[str], str]) -> str:
    """Return the expression as Spark's SQL, with each column under the name that `rename` gives."""

    def renamed(node: exp.Expr) -> exp.Expr:
        is_column = isinstance(node, exp.Column)
        return exp.column(rename(name_of(node)), quoted=True) if is_column else node  # type: ignore[arg-type]

    return tree.transform(renamed).sql(DIALECT, comments=False)
