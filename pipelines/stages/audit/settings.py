"""The config's section `audit`."""

from pydantic import Field

from pipelines.runtime.settings import Names, Section


class Audit(Section):
    """The limits of the audits that run before a day's output is written."""

    enabled: bool = True
    """Whether the audits run. If this is false, output is published without any."""

    min_row_share: float = Field(default=0.1, ge=0, le=1)
    """A day fails if it has less than this share of the usual rows, of the users who had a list
    last time, or of those lists' length."""

    max_unseen_rise: float = Field(default=0.5, ge=0, le=1)
    """A day fails if the share of a field's values that are new to the model exceeds the usual
    share by more than this. A value of 1 turns the check off."""

    max_drift: float = Field(default=0.5, ge=0, le=1)
    """A day fails if the share of a field's rows that moved to other values exceeds the usual
    share by more than this. A value of 1 turns the check off."""

    max_logloss_rise: float = Field(default=0.1, ge=0)
    """A model's log loss may exceed that of the model in service by up to this share of it."""

    max_unmatched_keys: float = Field(default=0.5, ge=0, le=1)
    """A dimension may lack a row for the keys of up to this share of a day's events."""

    max_null_rise: float = Field(default=0.2, ge=0, le=1)
    """When days are rebuilt, the share of nulls in a dimension's column may rise by this much."""

    ignored_fields: Names = []
    """These fields are left out of the audits of unseen values, drift and rising nulls."""
