"""Why a GPU that is there cannot be used. torch falls back to the CPU in silence, or fails in a kernel."""

import os
import re
import subprocess

import torch

OTHER_BUILD = 'Reinstall torch and torchvision as {}; "Get Started" on PyTorch\'s site has the command.'


def missing_kernels(index: int) -> str | None:
    """The message for a GPU that this build of torch has no code for."""
    if not torch.version.cuda:  # ROCm names its architectures otherwise
        return None
    major, minor = torch.cuda.get_device_capability(index)
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    built = [(form, (int(first), int(second))) for form, first, second in targets]
    # Machine code runs on later cards of its own generation, and PTX on any later card.
    if not built or any(
        capability <= (major, minor) and (form == "compute" or capability[0] == major)
        for form, capability in built
    ):
        return None
    is_older = (major, minor) < min(capability for _, capability in built)
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} "
        f"(compute capability {major}.{minor}).\n"
        + OTHER_BUILD.format("the CUDA 12.6 build" if is_older else "the build for the newest CUDA")
    )


def unseen_gpu() -> str | None:
    """The message for a GPU that the driver lists and torch does not, unless the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        cards = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
        name, driver = cards.splitlines()[0].rsplit(", ", 1)
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return None
    if not torch.version.cuda:
        cause = f"torch {torch.__version__} is built without CUDA, as the default for Windows is"
        return f"The {name} cannot be used: {cause}.\n" + OTHER_BUILD.format("a CUDA build")
    return (
        f"The {name} cannot be used: torch's CUDA {torch.version.cuda} fails under the driver {driver}.\n"
        "Update the driver. If you cannot: " + OTHER_BUILD.format("the CUDA 12.6 build")
    )
