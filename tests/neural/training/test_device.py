"""Choosing a device, and what a command does to the process that it runs in."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from cltool import InputError
from cltool.config.settings import TrainSettings
from cltool.neural.training import switches
from cltool.neural.training.device import choose_device, using_device

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
DENORMALS = """
import torch, cltool
torch.set_num_threads(2)
cltool.train("er", "hdballs-tiny", device="cpu", settings={"train.steps": 2, "model.width": 512})
print(bool((torch.full([10**6], 1e-30) * 1e-10).all()), torch.get_num_threads())
"""


def python(code, **variables):
    environment = {
        key: value for key, value in os.environ.items() if not re.search("OMP_|MKL_|KMP_", key)
    } | variables
    return subprocess.check_output([sys.executable, "-c", code], text=True, env=environment).splitlines()[-1]


def test_no_thread_of_the_caller_goes_on_flushing_denormals():
    assert python(DENORMALS) == "True 2"


@pytest.mark.parametrize(("variables", "spin"), [({}, "2000"), ({"OMP_WAIT_POLICY": "active"}, "None")])
def test_the_command_shortens_openmps_spin_unless_the_user_chose(variables, spin):
    code = (
        "import atexit, os, sys; from cltool.__main__ import main; sys.argv[1:] = ['--version'];"
        "atexit.register(lambda: print(os.environ.get('GOMP_SPINCOUNT'))); main()"
    )
    assert python(code, **variables) == spin


@pytest.mark.parametrize(
    ("variable", "threads"), [("UNRELATED", 1), ("OMP_NUM_THREADS", 3), ("OMP_PLACES", 3)]
)
def test_threads_keep_to_a_quota_unless_the_user_chose(variable, threads, monkeypatch, request):
    monkeypatch.setattr(switches, "cpu_count", lambda: 1)
    for name in switches.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, "3")
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(3)
    with using_device("cpu"):
        assert torch.get_num_threads() == threads
    assert torch.get_num_threads() == 3


def test_the_gpus_switches_are_put_back_and_triton_is_off_meanwhile():
    triton = getattr(getattr(torch.backends, "python_native", None), "triton", None)

    def state():
        return (
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cuda.matmul.fp32_precision == "tf32",
            "CUBLAS_WORKSPACE_CONFIG" in os.environ,
            not (triton and triton.enabled),
        )

    before = state()
    with switches.gpu_switches():
        switches.configure_gpu(TrainSettings(steps=1, deterministic=True))
        assert all(state())
    assert state() == before


def install_card(monkeypatch, capability, targets):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    answers = {"is_available": True, "device_count": 1, "get_device_name": "Card"}
    for name, answer in (answers | {"get_device_capability": capability, "get_arch_list": targets}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(
    ("capability", "remedy"), [((7, 0), "CUDA 12.6"), ((6, 1), "CUDA 12.6"), ((13, 0), "newest CUDA")]
)
def test_a_card_without_kernels_is_named(capability, remedy, monkeypatch, caplog):
    install_card(monkeypatch, capability, CUDA_13)
    with pytest.raises(InputError, match=f"(?s)no kernels for the Card.*{remedy}"):
        choose_device("cuda")
    assert choose_device("auto").type == "cpu"
    assert remedy in caplog.text


@pytest.mark.parametrize(("capability", "more"), [((7, 5), []), ((8, 9), []), ((13, 0), ["compute_120"])])
def test_a_card_with_kernels_is_taken(capability, more, monkeypatch):
    install_card(monkeypatch, capability, CUDA_13 + more)
    assert choose_device("auto") == torch.device("cuda", 0)


@pytest.mark.parametrize(("cuda", "cause"), [(None, "built without CUDA"), ("13.0", "driver 470.57")])
def test_a_card_that_only_the_driver_sees_is_named(cuda, cause, monkeypatch, caplog):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'RTX 3060, 470.57'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device("auto").type == "cpu"
    assert not caplog.text
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert choose_device("auto").type == "cpu"
    assert cause in caplog.text
    with pytest.raises(InputError, match=cause):
        choose_device("cuda")
