"""The simulated worlds, one for each kind of bias."""

from dataclasses import replace

from pipelines.tools.demo.world import HALF_GOOD, World

PROMOTING = World(uniform_share=0)
WORLDS = {
    "promoting": PROMOTING,
    "good": replace(PROMOTING, skill=3, promotions=0, private=0.4, feedback=0),
    "half_good": replace(HALF_GOOD, uniform_share=0),
    "surfaces": replace(PROMOTING, surfaces=3),
    "trust": replace(PROMOTING, trust=0.3),
    "cascade": replace(PROMOTING, position_bias=0.2, leaving=0.8),
    "no_position": replace(HALF_GOOD, uniform_share=0.05),
}
