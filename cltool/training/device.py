"""Choosing a device, setting it up, and seeding it."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cltool import __version__
from cltool.errors import InputError
from cltool.seeds import derive_seed
from cltool.training.settings import RunSettings, TrainSettings


def choose_device(name: str) -> torch.device:
    # Adam's moments for dead units decay into denormals, which slow a CPU. New threads inherit this flag.
    torch.set_flush_denormal(True)
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name.strip().lower())
    if not match:
        raise InputError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N.")
    gpus = 0 if match[0] == "cpu" or not torch.cuda.is_available() else torch.cuda.device_count()
    if match[0] in ("auto", "cpu") and not gpus:
        return torch.device("cpu")
    if (index := int(match[1] or 0)) >= gpus:
        found = f"only {gpus} CUDA GPU(s), counted from 0" if gpus else "no CUDA GPU"
        raise InputError(f"--device {name} is not there: torch finds {found}. Use --device auto or cpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def configure(device: torch.device, settings: TrainSettings) -> None:
    """Set torch's process-wide GPU switches."""
    if device.type != "cuda":
        return
    if settings.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(settings.deterministic)
    torch.backends.cudnn.benchmark = not settings.deterministic
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = settings.precision != "full"


def uses_bfloat16(device: torch.device, settings: RunSettings) -> bool:
    """Only where the hardware has it: emulated, it is many times slower than float32."""
    precision = settings.train.precision
    if device.type == "cuda":
        model = settings.model
        is_large = model.encoder in ("resnet18", "wrn") or (model.pretrained is not None and not model.frozen)
        asked = precision == "bfloat16" or (precision == "mixed" and is_large)
        return asked and torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and precision == "bfloat16" and _cpu_has_bfloat16()


def _cpu_has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def seeded(device: torch.device, seed: int, *purpose: str | int) -> Iterator[None]:
    """Seed torch's default generators for one purpose, and give the caller's back afterwards."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        for generator in [torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)]:
            generator.manual_seed(derive_seed(seed, *purpose))
        yield


def environment(device: torch.device) -> dict[str, str | int]:
    """What a result may depend on besides its settings and data."""
    return {
        "cltool": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "machine": platform.machine(),
        "threads": torch.get_num_threads(),
    }
