"""Methods and streams under the names that papers give them."""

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
} | {name: name.upper() for name in ("udil", "si", "gem", "er", "ewc", "mas", "afec", "cpr", "hat")}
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
