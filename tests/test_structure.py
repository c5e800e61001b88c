"""Rules for the code and the tests themselves. pyproject.toml has those for the layers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import grimp
from helpers import ROOT


def test_no_two_files_import_each_other():
    graph = grimp.build_graph("cltool", cache_dir=None)
    # The package itself names its functions for type checkers, and loads them on first use.
    modules = graph.modules - {"cltool"}
    imports = {(one, other) for one in modules for other in graph.find_modules_directly_imported_by(one)}
    assert len(imports) > 100
    assert not {pair for pair in imports if pair[::-1] in imports}


def test_collection_fails_if_the_default_command_would_run_no_case_of_a_test():
    shutil.copy(ROOT / "tests/conftest.py", "conftest.py")
    Path("test_marks.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('n', [pytest.param(1, marks=pytest.mark.slow), 2, 3])\n"
        "@pytest.mark.slow_after(1)\n"
        "def test_one_case_runs(n): pass\n"
        "@pytest.mark.slow\n"
        "def test_never_runs(): pass\n"
    )
    command = [sys.executable, "-m", "pytest", "--collect-only", "-m", "not slow"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTEST_ADDOPTS": ""})
    assert result.returncode == 4
    assert "marked slow: test_marks.test_never_runs\n" in result.stderr
