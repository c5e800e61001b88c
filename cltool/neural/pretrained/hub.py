"""Models from the Hugging Face hub or a folder, through transformers. No code of theirs runs."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cltool.config.architecture import Architecture, Pixels
from cltool.errors import CltoolError, InputError, RunError, describe
from cltool.extras import optional
from cltool.progress import log_level

USUAL_TOKENS = 512
CODE_KEYS = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config")
"""Keys of a configuration that can make transformers fetch code. So can those with an underscore in front."""
NO_CODE = {"trust_remote_code": False}
KERNELS = "USE_HUB_KERNELS"


def text_model(name: str, max_tokens: int | None) -> Architecture:
    with _loading(name) as (transformers, place):
        config = _config(transformers, place)
        own = transformers.AutoTokenizer.from_pretrained(place, **NO_CODE).model_max_length
    # RoBERTa's 514 positions hold 512 tokens, which a tokenizer may not say.
    positions = (config.get("max_position_embeddings") or config.get("n_positions") or own) // 4 * 4
    return Architecture(name=name, config=config, tokens=min(own, positions, max_tokens or USUAL_TOKENS))


def image_model(name: str) -> Architecture:
    """The processor's cropping and scaling are read off what it makes of three pictures."""
    with _loading(name) as (transformers, place):
        config = _config(transformers, place)
        processor = transformers.AutoImageProcessor.from_pretrained(place, **NO_CODE)
        pictures = [np.full((256, 256, 3), grey, np.uint8) for grey in (0, 255, np.arange(256)[:, None])]
        black, white, ramp = processor(list(map(Image.fromarray, pictures)), return_tensors="pt")[
            "pixel_values"
        ]
    scale, offset = (white - black)[:, 0, 0], black[:, 0, 0]
    margin = round(255 * float((ramp[0, 0, 0] - offset[0]) / scale[0]) + 0.5 - 128 / ramp.shape[2]) / 256
    pixels = Pixels(size=ramp.shape[1:], margin=max(0, margin), scale=scale.tolist(), offset=offset.tolist())
    return Architecture(name=name, config=config, pixels=pixels)


def class_names(architecture: Architecture) -> list[str] | None:
    """None where they are the library's placeholders."""
    names = _configured(architecture).id2label
    listed = [str(names[number]) for number in sorted(names)]
    return None if listed[0] == "LABEL_0" else listed


def tokenizer(name: str) -> Any:
    """As an object of the tokenizers library, which is described whole by its JSON."""
    with _loading(name) as (transformers, place):
        loaded = transformers.AutoTokenizer.from_pretrained(place, **NO_CODE)
        if not set(loaded.get_vocab()) - set(loaded.all_special_tokens):  # made up, for lack of files
            raise InputError(f"{name} has no tokenizer. Save one beside the model.")
        return loaded.backend_tokenizer


def untrained(architecture: Architecture, kind: str) -> Any:
    """`kind` names one of transformers' Auto classes."""
    config = _configured(architecture)
    with _library() as transformers:
        try:
            return getattr(transformers, kind).from_config(config, dtype=torch.float32, **NO_CODE)
        except ValueError as error:
            raise InputError(f"{architecture.name} cannot serve for this data. {describe(error)}") from error


def weights(name: str, kind: str) -> dict[str, Tensor]:
    with _loading(name) as (transformers, place):
        model, report = getattr(transformers, kind).from_pretrained(
            place, dtype=torch.float32, weights_only=True, output_loading_info=True, **NO_CODE
        )
    if lacking := sorted(key for key in report["missing_keys"] if kind != "AutoModel" or "pooler" not in key):
        raise InputError(f"{name} has no trained weights for {lacking[0]}, so it is not that kind of model.")
    return {
        key: value.zero_() if key in report["missing_keys"] else value
        for key, value in model.state_dict().items()
    }


def _config(transformers: Any, place: str) -> dict[str, Any]:
    config = transformers.AutoConfig.from_pretrained(place, **NO_CODE)
    return _without_code(json.loads(config.to_json_string(use_diff=False)))


def _configured(architecture: Architecture) -> Any:
    with _library() as transformers:
        values = _without_code(architecture.config or {})
        if values.get("model_type") not in transformers.CONFIG_MAPPING:
            raise InputError(
                f"This version of transformers has no model like {architecture.name}. Upgrade it."
            )
        return transformers.CONFIG_MAPPING[values["model_type"]].from_dict(values)


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and key not in CODE_KEYS
    }


@contextmanager
def _loading(name: str) -> Iterator[tuple[Any, str]]:
    """The library, and where it is to look."""
    folder = Path(name).expanduser()
    if not folder.is_dir() and (name.startswith((".", "~")) or folder.is_absolute() or len(folder.parts) > 2):
        raise InputError(f"There is no model folder at {name}.")
    if folder.is_dir() and not (folder / "config.json").is_file():
        raise InputError(f"{name} does not hold a model of transformers: it has no config.json.")
    with _library() as transformers:
        try:
            yield transformers, str(folder) if folder.is_dir() else name
        except CltoolError:
            raise
        except Exception as error:  # the hub's client, safetensors and torch each have their own
            if "trust_remote_code" in str(error):
                raise InputError(
                    f"{name} needs code of its own, and cltool runs none. Choose another."
                ) from error
            if folder.is_dir():
                raise InputError(
                    f"{name} does not hold a model of transformers. {describe(error)}"
                ) from error
            raise RunError(
                f"{name} could not be downloaded. {describe(error)}\n"
                "Check the name, or name a folder with a copy."
            ) from error


@contextmanager
def _library() -> Iterator[Any]:
    """transformers, quiet and without the compiled kernels that it would otherwise fetch from the hub."""
    with ExitStack() as undo:
        if (before := os.environ.get(KERNELS)) is None:
            undo.callback(os.environ.pop, KERNELS)
        else:
            undo.callback(os.environ.update, {KERNELS: before})
        os.environ[KERNELS] = "NO"
        transformers = optional("transformers", "text", "A model from the Hugging Face hub")
        if (bars := transformers.utils.logging).is_progress_bar_enabled():
            undo.callback(bars.enable_progress_bar)
        with (
            log_level(logging.getLogger("transformers"), logging.ERROR),
            warnings.catch_warnings(action="ignore"),
        ):
            bars.disable_progress_bar()
            yield transformers
