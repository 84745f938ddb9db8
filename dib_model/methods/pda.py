"""PD, with the forecast popularity put back at serving: (ELU(f) + 1) · m̃^γ."""

from dib_model.methods.pd import Pd


class Pda(Pd):
    default_power = 0.16

    @property
    def popularity_weight(self) -> float:
        return self.power


METHOD = Pda
