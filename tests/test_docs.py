"""The examples in the docs run as they are written. Those of plugins.md are in test_plugins.py."""

import re
import runpy
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT, code_blocks
from hub_models import reviews, text_encoder
from own_data import demand, readings, save


def test_a_bash_script_chains_the_four_stages():
    (script,) = code_blocks("docs/commands.md", "bash")
    output = subprocess.run(["bash", "-e", "-c", script], capture_output=True, text=True, check=True).stdout
    assert "H-divergence of inputs" in output
    assert "Gate --min-acc 60: passed" in output
    assert '"space": "features"' in output


@pytest.mark.parametrize(
    ("page", "made"),
    [
        ("settings", "runs/mine-derpp-s0/results.json"),
        pytest.param("sweeps", "curves.pdf", marks=pytest.mark.slow),
        pytest.param("coscl", "five.html", marks=pytest.mark.slow),
    ],
)
def test_commands(page, made, cli):
    Path("mine.toml").write_text(*code_blocks("docs/settings.md", "toml"))
    for line in "".join(code_blocks(f"docs/{page}.md", "bash")).splitlines():
        cli(line.removeprefix("cltool "))
    assert Path(made).is_file()


@pytest.mark.parametrize(("page", "printed"), [("commands", "True"), ("formats", "(1600, 100)")])
def test_python(page, printed, capsys):
    exec(*code_blocks(f"docs/{page}.md", "python"), {})
    assert printed in capsys.readouterr().out


def test_the_story_of_an_update():
    script = "".join(code_blocks("docs/own-data.md", "bash"))
    output = subprocess.run(["bash", "-e", "-c", script], capture_output=True, text=True, check=True).stdout
    assert "exit 3: April is unlike" in output
    assert "Saved '2025-04' as version 4" in output
    exec(*code_blocks("docs/own-data.md", "python"), names := {})
    assert names["prediction"].tolist() == pd.read_csv("predictions.csv").prediction.tolist()


def run_recipe(page, number, cli):
    for line in code_blocks(f"docs/{page}.md", "bash")[number].splitlines():
        result = cli(line.removeprefix("cltool "))
    assert "as version" in result.stdout


def test_the_recipe_for_text(cli):
    text_encoder("intfloat/e5-small-v2")  # a folder of that name comes before the hub
    save(pd.concat(reviews(topic).assign(product=topic) for topic in (0, 1)), "reviews.csv")
    save(reviews(2), "toys.csv")
    run_recipe("models", 0, cli)


def test_the_recipes_for_a_number(cli):
    save(pd.concat(demand(site).assign(site=site) for site in (1, 2)), "sales.csv")
    save(demand(3, scale=1.2), "new-site.csv")
    run_recipe("recipes", 0, cli)
    exec(code_blocks("docs/recipes.md", "python")[0], names := {})
    assert (names["new"].expected - names["new"].sales).abs().mean() < 5


def test_the_recipe_for_a_trained_model(cli):
    Path("pumps.py").write_text(code_blocks("docs/models.md", "python")[0])
    torch.manual_seed(0)
    model, old = runpy.run_path("pumps.py")["pumps"](), readings(1)
    x, y = torch.tensor(old[["level", "drift"]].to_numpy("float32")), torch.arange(len(old)) % 2
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(50):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    torch.save(model.state_dict(), "pumps.pt")
    save(old, "old.csv")
    save(readings(2), "new.csv")
    run_recipe("models", 1, cli)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / (file or page.name)
            assert target.is_file()
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
