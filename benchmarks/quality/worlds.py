"""The simulated worlds, one for each kind of bias. Each is judged on a day of random slates."""

from dataclasses import replace

from pipelines.demo.world import World

PROMOTING = World(rows=280_000, uniform_share=0, ends_at_random=True)
HALF_GOOD = replace(PROMOTING, skill=1.2, promotions=0.7, private=0.4, feedback=0.25)
WORLDS = {
    "promoting": PROMOTING,
    "good": replace(PROMOTING, skill=3, promotions=0, private=0.4, feedback=0),
    "half_good": HALF_GOOD,
    "surfaces": replace(PROMOTING, surfaces=3),
    "trust": replace(PROMOTING, trust=0.3),
    "cascade": replace(PROMOTING, position_bias=0.2, leaving=0.8),
    "no_position": replace(HALF_GOOD, uniform_share=0.05),
}
