"""The methods by name."""

from collections.abc import Callable

from cltool.config import methods as s
from cltool.config.blend import BlendSettings
from cltool.registry import Code, Entry, Registry

MethodEntry = Entry[s.MethodSettings]

_BUILT_IN: list[tuple[str, str, type[s.MethodSettings], str]] = [
    ("udil", "udil.method:Udil", s.UdilSettings, "Replay and distillation, weighted by an error bound"),
    ("udil-plus", "udil.plus:UdilPlus", s.UdilPlusSettings, "Distillation on views, and an anchor"),
    ("finetune", "finetune:Finetune", s.MethodSettings, "Learns each domain and keeps nothing"),
    ("joint", "joint:Joint", s.MethodSettings, "Learns all domains at once: the upper reference"),
    ("oewc", "oewc:Oewc", s.OewcSettings, "Online EWC: holds weights by their Fisher information"),
    ("si", "si:Si", s.SiSettings, "Synaptic intelligence: holds the weights that lowered the loss"),
    ("lwf", "lwf:Lwf", s.LwfSettings, "LwF: distils the previous model on the new domain"),
    ("gem", "gem:Gem", s.GemSettings, "GEM: no step may raise an old domain's loss"),
    ("agem", "agem:Agem", s.MethodSettings, "A-GEM: no step may raise the memory's mean loss"),
    ("er", "er:Er", s.ReplaySettings, "Experience replay of stored samples"),
    ("derpp", "derpp:Derpp", s.DerppSettings, "DER++: replay of stored labels and logits"),
    ("clser", "clser:Clser", s.ClserSettings, "CLS-ER: replay guided by a fast and a slow average"),
    ("esmer", "esmer:Esmer", s.EsmerSettings, "ESM-ER: replay that damps surprising samples"),
    ("icarl", "icarl:Icarl", s.IcarlSettings, "iCaRL: distils the previous model on the memory"),
    ("bic", "bic:Bic", s.BicSettings, "BiC: labels and distillation on all samples"),
    ("ranpac", "ranpac:Ranpac", s.RanpacSettings, "RanPAC: ridge regression on random features"),
    ("mixture", "mixture:Mixture", s.MixtureSettings, "Gaussians of frozen features: takes no steps"),
    ("ncm", "ncm:Ncm", s.MethodSettings, "SimpleCIL: the nearest class mean of frozen features"),
    ("l2p", "l2p:L2p", s.L2pSettings, "L2P: a pool of prompts, picked by keys; needs a ViT"),
    ("sprompts", "sprompts:Sprompts", s.SpromptsSettings, "S-Prompts: a prompt for each domain; needs a ViT"),
    ("duct", "duct:Duct", s.DuctSettings, "DUCT: merges each domain's adapter, and carries heads over"),
    ("ewc", "ewc:Ewc", s.EwcSettings, "EWC: holds weights by their squared batch gradients"),
    ("mas", "mas:Mas", s.MasSettings, "MAS: holds the weights to which the logits are sensitive"),
    ("rwalk", "rwalk:Rwalk", s.RwalkSettings, "RWalk: a running Fisher and a path score together"),
    ("afec", "afec:Afec", s.AfecSettings, "AFEC: EWC, drawn towards a network that learns freely"),
    ("cpr", "cpr:Cpr", s.CprSettings, "CPR: EWC or MAS, with a reward for entropy"),
    ("pnc", "pnc:Pnc", s.PncSettings, "P&C: a free column learns, and is distilled under EWC"),
    ("agscl", "agscl:Agscl", s.AgsclSettings, "AGS-CL: holds the units in use, and frees the others"),
    ("hat", "hat:Hat", s.HatSettings, "HAT: each task masks units and locks its own; needs tasks"),
]
METHODS = Registry[s.MethodSettings](
    "method",
    [
        *(
            Entry(name, f"neural.methods.{code}", settings, summary)
            for name, code, settings, summary in _BUILT_IN
        ),
        Entry(
            "blend",
            "learners.blend.learner:Blend",
            BlendSettings,
            "An expert and synthetic rows for each domain: keeps no real row",
        ),
    ],
)
find_method = METHODS.find


def register_method(name: str, settings: type[s.MethodSettings] | None = None) -> Callable[[Code], Code]:
    """Offer the decorated class as a method. The first line of its docstring is its summary."""
    METHODS.require_file_name(name)

    def register(method: Code) -> Code:
        parent = parent_of(method)
        base = parent.settings if parent else s.MethodSettings
        return METHODS.add(name, method, settings or base, base)

    return register


def parent_of(code: object) -> MethodEntry | None:
    """The built-in method whose settings and preset values a plugin's class inherits."""
    return METHODS.get(getattr(code, "settings_of", ""))
