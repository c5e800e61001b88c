"""Memory-aware synapses (Aljundi et al., ECCV 2018), in the form of CoSCL's code."""

from torch import Tensor

from cltool.config.methods import MasSettings
from cltool.neural.methods.ewc import Ewc
from cltool.neural.methods.parts.importance import sensitivity
from cltool.neural.methods.parts.samples import Domain


class Mas(Ewc[MasSettings]):
    """EWC's penalty, with an importance that needs no labels."""

    def measure(self, domain: Domain) -> list[Tensor]:
        return sensitivity(self.model, domain.samples, self.settings)
