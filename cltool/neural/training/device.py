"""Choose the CPU or a GPU, set torch up for it, and seed its random generators."""

import logging
import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from cltool.config.settings import RunSettings
from cltool.errors import InputError
from cltool.neural.training.gpus import missing_kernels, unseen_gpu
from cltool.neural.training.switches import cpu_switches, gpu_switches
from cltool.release import __version__
from cltool.seeds import derive_seed

log = logging.getLogger(__name__)


@contextmanager
def using_device(name: str) -> Iterator[torch.device]:
    """Yield the device that `--device` names, with torch set up for it until the block ends."""
    device = choose_device(name)
    with cpu_switches(), ExitStack() as gpu:
        if device.type == "cuda":
            gpu.enter_context(torch.cuda.device(device))
            gpu.enter_context(gpu_switches())
        yield device


def choose_device(name: str) -> torch.device:
    """Return the device that `--device` names. For `auto`, that is the first usable GPU or else the CPU."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name.strip().lower())
    if not match:
        raise InputError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N.")
    if match[0] == "cpu":
        return torch.device("cpu")
    index = int(match[1] or 0)
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    obstacle = None
    if index < gpus:
        obstacle = missing_kernels(index)
    elif not gpus:
        obstacle = unseen_gpu()
    if index < gpus and not obstacle:
        return torch.device("cuda", index)
    if match[0] != "auto":
        found = f"only {gpus} CUDA GPU(s), counted from 0" if gpus else "no CUDA GPU"
        raise InputError(
            obstacle or f"--device {name} is not there: torch finds {found}. Use --device auto or cpu."
        )
    if obstacle:
        log.warning("%s\nUsing the CPU. --device cpu does so without this warning.", obstacle)
    return torch.device("cpu")


def uses_bfloat16(device: torch.device, settings: RunSettings) -> bool:
    """Return True if the settings ask for bfloat16 and the device supports it natively.

    Emulated bfloat16 is many times slower than float32, so it is never used.
    """
    precision = settings.train.precision
    if device.type == "cuda":
        model = settings.model
        is_pretrained = bool(model.pretrained or model.hub_name) and not model.on_features
        mixed = precision == "mixed" and (
            is_pretrained or getattr(model.entry.load(), "mixed_precision", False)
        )
        asked = precision == "bfloat16" or mixed
        return asked and torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and precision == "bfloat16" and _cpu_has_bfloat16()


def allows_bfloat16_products(device: torch.device, settings: RunSettings) -> bool:
    """Return True on a CPU with native bfloat16, unless the settings ask for full precision."""
    return device.type == "cpu" and settings.train.precision != "full" and _cpu_has_bfloat16()


def _cpu_has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def seeded(device: torch.device, seed: int, *purpose: str | int) -> Iterator[None]:
    """Seed torch's default generators from `seed` and `purpose`, and restore their state afterwards."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        for generator in [torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)]:
            generator.manual_seed(derive_seed(seed, *purpose))
        yield


def environment(device: torch.device) -> dict[str, str | int]:
    """Return the software versions and the hardware that a result may depend on."""
    return {
        "cltool": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "machine": platform.machine(),
        "threads": torch.get_num_threads(),
    }
