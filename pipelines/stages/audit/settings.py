"""The config's section `audit`."""

from pydantic import Field

from pipelines.runtime.settings import Names, Section


class Audit(Section):
    enabled: bool = True
    """False publishes without any audit."""

    min_row_share: float = Field(default=0.1, ge=0, le=1)
    """The least share of the usual rows, or users with a list."""

    max_unseen_rise: float = Field(default=0.5, ge=0, le=1)
    """How far the share of a field's unseen values may exceed the usual. 1 turns it off."""

    max_drift: float = Field(default=0.5, ge=0, le=1)
    """Likewise for the share of a field's rows that moved to other values."""

    max_logloss_rise: float = Field(default=0.1, ge=0)
    """The share by which the log loss may exceed that of the model in service."""

    max_unmatched_keys: float = Field(default=0.5, ge=0, le=1)
    """The share of a day's events whose key a dimension may lack."""

    max_null_rise: float = Field(default=0.2, ge=0, le=1)
    """How far a changed dimension may raise a column's share of nulls."""

    ignored_fields: Names = []
    """Fields to leave out of the audits of unseen values and drift."""
