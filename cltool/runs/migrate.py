"""Lifts what earlier releases stored to today's format, as it is opened. Nothing else knows those formats."""

import json
import sys
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from cltool.config.networks import ENCODERS
from cltool.config.registry import METHODS
from cltool.data.own.known_rows import RowFilter
from cltool.learners.base import MODEL, TRAINING, Arrays
from cltool.runs.sealed_json import checksum

Json = dict[str, Any]

FORMER_DEFAULTS: Json = {
    "method.lift": "dense",
    "method.statistics": "float64",
    "method.tolerance": 0,
    "method.sketch_mb": 0,
    "method.sketch_features": False,
}
"""What runs did before these settings existed."""
PICKLED_MODULES = (
    *(f"runs.{name}" for name in ("held", "checkpoint", "info", "events")),
    *("streams.manifest", "streams.settings", "models.architecture"),
)


def lifted_info(info: Json) -> Json:
    if info["format_version"] >= 4:
        return info
    settings, manifest, entry = dict(info["settings"]), info["manifest"], METHODS.get(info["method"])
    fields = entry.settings.model_fields if entry else {}
    former = {key: value for key, value in FORMER_DEFAULTS.items() if key.removeprefix("method.") in fields}
    if manifest.get("target"):
        former |= {"train.statistic": "median", "model.embeddings": None}
    elif settings.get("model.embeddings") is None:
        settings.pop("model.embeddings", None)  # for classes, today's default means the same
    if not ENCODERS.get(settings.get("model.encoder", "mlp")):
        former |= {"model.pooling": "mean", "model.image_size": "stored"}
    elif settings.get("model.pooling") == "mean":
        del settings["model.pooling"]
    if manifest.get("origin"):
        former["train.keep_test"] = 1000
    else:
        settings.pop("train.keep_test", None)
    had_no_sketches = manifest["inputs"]["kind"] in ("numbers", "image") and "model.pooling" not in former
    if had_no_sketches and (settings.get("method.sketch_mb"), settings.get("memory.size")) == ("auto", 0):
        settings["method.sketch_mb"] = 0
    if "stream.merge_spellings" in settings:  # it only decided how the stream was read
        settings["stream.merge_spellings"] = True
    return info | {"settings": former | settings}


def lifted_history(history: Json) -> Json:
    return history if history["format_version"] >= 4 else history | {"current": history.get("void_after")}


def lifted_record(record: Json, read: Callable[[str], bytes | None]) -> tuple[Json, Json | None]:
    """The record, and the snapshot that used to be part of it."""
    if record["format_version"] >= 4:
        return record, None
    parts = {MODEL: record["state_sha256"], TRAINING: record.get("training_sha256", "")}
    for name in parts if record.get("former_sha256") else ():  # `forget` was killed between two files
        if (digest := sha256(read(f"{name}.safetensors") or b"").hexdigest()) in record["former_sha256"]:
            parts[name] = digest
    parts |= {
        name.removesuffix(".safetensors"): digest for name, digest in record.get("attachments", {}).items()
    }
    lifted = {
        "matrix_row": record["accuracy"],
        "is_update": bool(record.get("manifest")),
        "parts": parts,
        "expiring": [TRAINING],
    }
    return record | lifted, {key: record[key] for key in ("manifest", "scores", "before") if key in record}


def lifted_part(name: str, arrays: Arrays) -> Arrays:
    if name.startswith("rows-") and arrays.keys() == {"train", "test"}:
        return RowFilter.from_hashes(np.concatenate([arrays["train"], arrays["test"]])).to_arrays()
    return arrays


class Pickled:
    """Stands for any class of 0.3.0 that a pickled estimator names."""

    def __setstate__(self, state: Json) -> None:
        vars(self).update(state.get("__dict__", state))


def allow_old_pickles() -> None:
    for name in PICKLED_MODULES:
        module = sys.modules[f"cltool.{name}"] = ModuleType(f"cltool.{name}")
        module.__getattr__ = _pickled_class  # type: ignore[method-assign]


def _pickled_class(name: str) -> type[Pickled]:
    if name.startswith("_"):
        raise AttributeError(name)
    return Pickled


def unpickled_files(run: Any) -> dict[str, bytes]:
    """The files that an estimator of 0.3.0 would have saved."""

    def as_file(value: Pickled) -> bytes:
        content = json.loads(
            json.dumps(value, default=lambda part: str(part) if isinstance(part, Path) else vars(part))
        )
        content["format_version"] = 3
        return json.dumps(content | {"checksum": checksum(content)}).encode()

    files = {"run.json": as_file(run.contents.info), "history.json": as_file(run.contents.log)}
    for checkpoint in run.contents.checkpoints:
        own = {**checkpoint.held, "record.json": as_file(checkpoint.record)}
        files |= {f"checkpoints/{checkpoint.record.learned:03}/{name}": data for name, data in own.items()}
    return files
