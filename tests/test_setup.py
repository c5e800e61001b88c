"""with-venv and the floors of the dependencies."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from helpers import ROOT


def script(path, body):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{body}\n")
    Path(path).chmod(0o755)
    return str(Path(path).resolve())


def with_venv(python):
    for name in ("with-venv", "pyproject.toml"):
        shutil.copy(ROOT / name, name)
    environment = os.environ | {"PYTHON": python}
    return subprocess.run(["./with-venv", "echo", "ran"], capture_output=True, text=True, env=environment)


OLD = '[ "$1" = --version ] && echo Python 3.9.2; exit 1'


def test_an_old_python_is_refused_before_anything_is_made():
    result = with_venv(script("old", OLD))
    assert result.returncode == 2
    assert "3.11 or later" in result.stderr
    assert "Python 3.9.2" in result.stderr
    assert not Path(".venv").exists()


def test_an_environment_that_an_old_python_left_is_made_again():
    script(".venv/bin/python", OLD)
    script(".venv/bin/pip", "")
    # A real environment, but for the installing, which would take minutes.
    make = (
        f'{sys.executable} "$@" --without-pip && rm .venv/bin/python && cp "$(which true)" .venv/bin/python'
    )
    result = with_venv(script("new", f'[ "$1" = -c ] || {{ {make}; }}'))
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert not Path(".venv/bin/pip").exists()


def test_the_oldest_versions_job_pins_every_floor():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        each for name, group in project["optional-dependencies"].items() if name != "dev" for each in group
    ]
    floors = {each.replace(">=", "==") for each in project["dependencies"] + extras}
    assert set((ROOT / ".ci/oldest.txt").read_text().split()) == floors
