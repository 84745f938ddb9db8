"""Cross entropy on the logged rows, with no debiasing at all. It is the baseline of every report.

The model has no term for attention or conformity, and reads counters that ignore the position.
"""

from dib_model.methods.pointwise import Pointwise


class Plain(Pointwise):
    """The same loss as `Pointwise`. `Settings.debiases` turns the corrections off by its name."""


METHOD = Plain
