"""Models from the Hugging Face hub or a folder, through transformers. No code of theirs runs."""

import json
import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cltool.config.architecture import Architecture, architecture_of
from cltool.config.networks import ModelSettings
from cltool.errors import CltoolError, InputError, RunError, describe
from cltool.extras import optional
from cltool.neural.pretrained.base import Pretrained, read_weights
from cltool.neural.pretrained.processors import pixels_of
from cltool.neural.pretrained.sentence_files import read_sentence_files
from cltool.progress import log_level

USUAL_TOKENS, WINDOWED_TOKENS = 512, 8192
CODE_KEYS = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config")
"""Keys of a configuration that can make transformers fetch code. So can those with an underscore in front."""
NO_CODE = {"trust_remote_code": False}
KERNELS = "USE_HUB_KERNELS"


class HubModel(Pretrained):
    """An encoder whose body can come from transformers."""

    def __init__(self, settings: ModelSettings) -> None:
        self.architecture = architecture_of(settings)
        super().__init__(self.architecture.name, settings)

    def build_body(self, kind: str) -> None:
        """`kind` names one of transformers' Auto classes."""
        self.kind, self.body = kind, untrained(self.architecture, kind)
        self.published = _published_names(self.body)

    def named_modules(
        self, memo: set[nn.Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Module]]:
        """In the order of the published names, since methods store a value for each weight by its position.

        The library's own order changes with its versions. A run that noted none was stored in that order.
        """
        modules = list(super().named_modules(memo, prefix, remove_duplicate))
        if not self.architecture.versions:
            return iter(modules)
        firsts = {f"{path}.{min(module._parameters, default='')}": (path, module) for path, module in modules}
        published = self.as_published(firsts, f"{prefix}.body." if prefix else "body.")
        return (published[name] for name in sorted(published))

    def fetch(self) -> None:
        file = self.weights_file()
        self.load_weights(_weights_in(file, self.body, self.kind) if file else weights(self.name, self.kind))


def text_model(name: str, max_tokens: int | None) -> Architecture:
    with _loading(name) as (transformers, place):
        config, versions = _config(transformers, place), _versions(place)
        loaded = transformers.AutoTokenizer.from_pretrained(place, **NO_CODE)
        reading, length = read_sentence_files(name, partial(_file, place))
        sample = loaded("a")
    # RoBERTa's 514 positions hold 512 tokens, which a tokenizer may not say.
    own = loaded.model_max_length
    positions = (config.get("max_position_embeddings") or config.get("n_positions") or own) // 4 * 4
    segments = zip(sample["input_ids"], sample.get("token_type_ids", ()), strict=False)
    of_tokenizer = {
        "windowed_tokens": max_tokens or WINDOWED_TOKENS,
        "token_types": {token: segment for token, segment in segments if segment},
    }
    return Architecture(
        name=name,
        config=config,
        tokens=min(own, positions, max_tokens or length or USUAL_TOKENS),
        reading=reading.model_copy(update=of_tokenizer),
        versions=versions,
    )


def image_model(name: str) -> Architecture:
    with _loading(name) as (transformers, place):
        config, versions = _config(transformers, place), _versions(place)
        pixels = pixels_of(transformers.AutoImageProcessor.from_pretrained(place, **NO_CODE))
    return Architecture(name=name, config=config, pixels=pixels, versions=versions)


def own_probabilities(model: HubModel, samples: Sequence[Any]) -> Tensor:
    """What the library's pipeline gives for each text or picture, in the order of the model's outputs."""
    config, tokens = model.body.config, model.architecture.tokens
    with _loading(model.name) as (transformers, place):
        if tokens:
            reader = transformers.AutoTokenizer.from_pretrained(place, **NO_CODE)
            task = {
                "task": "text-classification",
                "tokenizer": reader,
                "truncation": True,
                "max_length": tokens,
            }
        else:
            processor = transformers.AutoImageProcessor.from_pretrained(place, **NO_CODE)
            task = {"task": "image-classification", "image_processor": processor}
    with _library() as transformers, ExitStack() as undo:
        undo.callback(setattr, config, "id2label", config.id2label)
        config.id2label = {output: str(output) for output in config.id2label}  # names may repeat
        classify = transformers.pipeline(model=model.body, device="cpu", **task)
        answers = classify(list(samples), top_k=config.num_labels)
    scores = [{int(entry["label"]): entry["score"] for entry in answer} for answer in answers]
    return torch.tensor([[score[output] for output in sorted(score)] for score in scores])


def class_names(architecture: Architecture) -> list[str] | None:
    """None where they are the library's placeholders."""
    names = _configured(architecture).id2label
    listed = [str(names[number]) for number in sorted(names)]
    return None if listed[0] == "LABEL_0" else listed


def tokenizer(name: str) -> tuple[Any, str]:
    """An object of the tokenizers library, which its JSON describes whole, and the side that it cuts."""
    with _loading(name) as (transformers, place):
        loaded = transformers.AutoTokenizer.from_pretrained(place, **NO_CODE)
        if not set(loaded.get_vocab()) - set(loaded.all_special_tokens):  # made up, for lack of files
            raise InputError(f"{name} has no tokenizer. Save one beside the model.")
        return loaded.backend_tokenizer, loaded.truncation_side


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
        return _trained(getattr(transformers, kind), place, name, kind)


def part_weights(name: str, folder: str) -> Mapping[str, Tensor]:
    """Of a layer that lies in a folder of its own, beside the model."""
    with _loading(name) as (_, place):
        file = _file(place, f"{folder}/model.safetensors") or _file(place, f"{folder}/pytorch_model.bin")
    if not file:
        raise InputError(f"{name} lacks the weights of its layer {folder}.")
    return read_weights(file)


def _weights_in(file: Path, body: Any, kind: str) -> dict[str, Tensor]:
    """The library translates the names in a model's own file, and leaves out any head that has no use."""
    with _library():
        try:
            options = {"config": body.config, "state_dict": dict(read_weights(file))}
            return _trained(type(body), None, str(file), kind, **options)
        except RuntimeError as error:
            raise InputError(f"{file} holds the weights of another model. {describe(error)}") from error


def _trained(model_class: Any, place: str | None, name: str, kind: str, **options: Any) -> dict[str, Tensor]:
    model, report = model_class.from_pretrained(
        place, dtype=torch.float32, weights_only=True, output_loading_info=True, **NO_CODE, **options
    )
    if lacking := sorted(key for key in report["missing_keys"] if kind != "AutoModel" or "pooler" not in key):
        raise InputError(f"{name} has no trained weights for {lacking[0]}, so it is not that kind of model.")
    return {
        key: value.zero_() if key in report["missing_keys"] else value
        for key, value in model.state_dict().items()
    }


def _published_names(body: Any) -> dict[str, str]:
    """The names that `save_pretrained` would give, found by following a stand-in for each tensor."""
    from transformers.core_model_loading import revert_weight_conversion

    stand_ins = {key: torch.zeros(()).expand(tensor.shape) for key, tensor in body.state_dict().items()}
    saved = revert_weight_conversion(body, stand_ins)
    by_identity = {(tensor.data_ptr(), tensor.shape): key for key, tensor in saved.items()}
    names = {
        key: by_identity.get((tensor.data_ptr(), tensor.shape), key) for key, tensor in stand_ins.items()
    }
    return {key: name for key, name in names.items() if name not in stand_ins}


def _file(place: str, name: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    if Path(place).is_dir():
        return path if (path := Path(place, name)).is_file() else None
    try:
        return Path(hf_hub_download(place, name))
    except errors.EntryNotFoundError:
        return None


def _versions(place: str) -> dict[str, str]:
    versions = {library: version(library) for library in ("transformers", "tokenizers")}
    downloaded = None if Path(place).is_dir() else _file(place, "config.json")
    return versions | ({"commit": downloaded.parent.name} if downloaded else {})  # the cache's folder for it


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
