"""The commands of docs/backbones.md, on small pictures and a small backbone."""

from pathlib import Path

from helpers import code_blocks
from own_data import paint


def test_the_commands_run(vit, cli):
    for seed, style in enumerate(["cartoon", "photo"]):
        paint(f"PACS/{style}", seed=seed)
    small = "".join(f" --set {key}={value}" for key, value in (vit | {"model.image_size": 32}).items())
    outputs = [
        cli(line.removeprefix("cltool ") + (small if "--preset" in line else "")).stdout
        for line in "".join(code_blocks("docs/backbones.md", "bash")).splitlines()
    ]
    assert all(title in outputs[-2] for title in ("RanPAC", "DUCT", "FLOPs"))
    assert Path("curves.pdf").read_bytes().startswith(b"%PDF")
