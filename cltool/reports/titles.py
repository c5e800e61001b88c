"""Name methods and data sets as papers do, for the headings of tables and the legends of figures."""

import re
from collections.abc import Sequence

from cltool.config.registry import METHODS
from cltool.reports.finished_run import FinishedRun

METHOD_TITLES = {
    "finetune": "Fine-tune",
    "joint": "Joint",
    "udil-plus": "UDIL+",
    "oewc": "oEWC",
    "lwf": "LwF",
    "agem": "A-GEM",
    "derpp": "DER++",
    "clser": "CLS-ER",
    "esmer": "ESM-ER",
    "icarl": "iCaRL",
    "bic": "BiC",
    "ranpac": "RanPAC",
    "rwalk": "RWalk",
    "pnc": "P&C",
    "agscl": "AGS-CL",
    "sprompts": "S-Prompts",
    "blend": "Blend",
    "mixture": "Mixture",
} | {
    name: name.upper()
    for name in ("udil", "si", "gem", "er", "ewc", "mas", "afec", "cpr", "hat", "ncm", "l2p", "duct")
}
STREAM_TITLES = {
    "hdballs": "HD-Balls",
    "pmnist": "P-MNIST",
    "rmnist": "R-MNIST",
    "core50": "Seq-CORe50",
    "cifar100-sc": "CIFAR-100-SC",
    "cifar100-rs": "CIFAR-100-RS",
    "cub": "CUB-200-2011",
    "tiny-imagenet": "Tiny-ImageNet",
}


def method_title(run: FinishedRun, names_coscl: bool = True) -> str:
    """Return the published name of the run's method, followed by "+ CoSCL" if it has several learners."""
    title = METHOD_TITLES.get(run.info.method, run.info.method)
    return f"{title} + CoSCL" if names_coscl and run.has_learners else title


def data_title(run: FinishedRun) -> str:
    """Name the run's data: a benchmark by its published name, and a user's data by its file or its label."""
    origin = run.manifest.origin
    if run.stream_kind and not origin:
        return STREAM_TITLES.get(run.stream_kind, run.stream_kind)
    path = run.info.stream_path
    # Up to release 0.4.0, --orders trained on copies of the stream that were named order-*.h5.
    is_cached = "stream.kind" in run.info.settings or path.name.startswith(("sweep-", "order-"))
    if path.stem and not is_cached:
        return path.stem
    label = run.manifest.target or (origin and origin.label)
    return f"Own data ({label})" if label else "Own data"


def method_position(method: str) -> int:
    """Return a method's position in a paper's order: baselines, UDIL, any plugin, and then joint training."""
    plugin = ""
    last = ["udil", "udil-plus", plugin, "joint"]
    order = [name for name in METHODS.names if name in METHOD_TITLES and name not in last] + last
    return order.index(method if method in order else plugin)


def natural_order(name: str) -> list[str | float]:
    """Return a key that sorts names alphabetically, and the numbers within them by their value."""
    pieces = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", name)
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def made_unique(candidates: Sequence[Sequence[str]]) -> list[str]:
    """Return the first name of each candidate. Where two share it, their further names follow in brackets."""
    names = [own[0] for own in candidates]
    for depth in range(1, len(candidates[0])):
        further_names = [
            {other[depth] for other, its_name in zip(candidates, names, strict=True) if its_name == name}
            for name in names
        ]
        names = [
            f"{name} [{own[depth]}]" if len(distinct) > 1 else name
            for name, own, distinct in zip(names, candidates, further_names, strict=True)
        ]
    return names
