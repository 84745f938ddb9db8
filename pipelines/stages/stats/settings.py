"""The config's section `stats`."""

from pydantic import Field

from pipelines.runtime.settings import Days, Section


class Stats(Section):
    window_days: Days = 28
    """Days behind impressions, clicks, propensity and examination."""

    period_days: Days = 1
    """The length of a popularity period."""

    trend: float = Field(default=0.5, ge=0)
    """The forecast's weight on the last change in popularity."""

    propensity_power: float = Field(default=0.5, gt=0)
    """η in the propensity."""

    min_propensity: float = Field(default=0.01, gt=0, le=1)
    """Where the estimated propensity is clipped. In training the logged one is too, or at its first
    percentile if that is lower."""

    max_position: int = Field(default=100, ge=1, le=1000)
    """Deeper positions are treated as this one."""

    min_click_share: float = Field(default=0.6, ge=0, lt=1)
    """A day is left out below these shares of the usual click rate and rows. 0 turns each off."""

    min_volume_share: float = Field(default=0.2, ge=0, lt=1)
    """A day is left out below these shares of the usual click rate and rows. 0 turns each off."""
