import json
import os
import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

from cltool.cli.app import app
from cltool.config.networks import ENCODERS
from cltool.config.registry import METHODS
from cltool.data.settings import STREAMS
from cltool.neural.pretrained.own_models import MODELS

# Tests run side by side, and results repeat bit for bit only at one thread count.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items, config):
    """Apply `slow_after`, and refuse a test of which the default command would run no case."""
    quick_cases = Counter()
    for item in items:
        limit = item.get_closest_marker("slow_after")
        if limit and quick_cases[item.function] >= limit.args[0]:
            item.add_marker("slow")
        quick_cases[item.function] += not item.get_closest_marker("slow")
    never_run = [f"{test.__module__}.{test.__name__}" for test, count in quick_cases.items() if not count]
    names_single_cases = any("[" in argument for argument in config.args)
    if never_run and not names_single_cases:
        raise pytest.UsageError(f"Every case of these tests is marked slow: {', '.join(never_run)}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder. Under /cut/ it promises a whole file and hangs up half-way."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if not self.path.startswith("/cut/"):
            return super().do_GET()
        data = Path(self.directory, Path(self.path).name).read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return self.wfile.write(data[: len(data) // 2])

    def end_headers(self):
        self.send_header("ETag", "1" * 40)  # what a model hub's client asks for
        self.send_header("X-Repo-Commit", "2" * 40)
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as httpd:
        httpd.folder, httpd.url, httpd.requests = folder, f"http://127.0.0.1:{httpd.server_port}", []
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch, server):
    """Each test has its own folder and cache, and any download goes to our server on loopback."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLTOOL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CLTOOL_MIRROR", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    server.requests.clear()
    before = [(registry, list(registry)) for registry in (METHODS, ENCODERS, STREAMS)]
    yield
    MODELS.clear()
    for registry, entries in before:
        registry[:] = entries  # without what a plugin has added


@pytest.fixture
def cli():
    """Runs a command line in this process, and checks its exit code."""

    def run(line, exits=0):
        result = CliRunner().invoke(app, line.split())
        assert result.exit_code == exits, result.output
        if "--json" in line:
            result.json = json.loads(result.stdout)
        return result

    return run


@pytest.fixture
def installed():
    """Runs the installed command, and returns its JSON and its stderr."""

    def run(line):
        result = subprocess.run(["cltool", *line.split(), "--json"], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout), result.stderr

    return run


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("CLTOOL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs real data: set CLTOOL_TEST_DATA (see docs/development.md)")
    return folder


@pytest.fixture
def small_backbone():
    """The settings for a tiny architecture of timm's, with random weights in a local file."""
    import timm

    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), "weights.safetensors")
    return {
        "model.encoder": "timm:test_resnet",
        "model.weights": "weights.safetensors",
        "model.image_size": "stored",
    }
