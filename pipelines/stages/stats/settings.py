"""The config's section `stats`."""

from pydantic import Field

from pipelines.runtime.settings import Days, Section


class Stats(Section):
    """The section `stats` configures the statistics, and which days are left out."""

    window_days: Days = 28
    """Impressions, clicks, propensity and examination are computed over this many earlier days."""

    period_days: Days = 1
    """An item's popularity is measured over a period of this many days."""

    trend: float = Field(default=0.5, ge=0)
    """The popularity forecast gives this weight to the last change in popularity."""

    propensity_power: float = Field(default=0.5, gt=0)
    """An item's propensity is its impressions over the most shown item's, to this power (η)."""

    min_propensity: float = Field(default=0.01, gt=0, le=1)
    """An estimated propensity is raised to at least this value. In training a logged one is raised
    too, to this value or to its first percentile if that is lower."""

    max_position: int = Field(default=100, ge=1, le=1000)
    """Positions deeper than this one are treated as this one."""

    min_click_share: float = Field(default=0.6, ge=0, lt=1)
    """A day is left out if its click rate is below this share of the usual. 0 turns the check
    off."""

    min_volume_share: float = Field(default=0.2, ge=0, lt=1)
    """A day is left out if it has under this share of the usual rows. 0 turns the check off."""
