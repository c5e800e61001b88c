"""JSON files that carry a checksum of their own content, so that damage cannot pass for a result."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

from cltool.data.manifest import Stored
from cltool.errors import InputError

RUN_FORMAT_VERSION = 3
"""Each version only adds files and fields, so an earlier run is read as it is."""

T = TypeVar("T", bound=Stored)


def write_checked(path: Path, value: Stored) -> None:
    content = {"format_version": RUN_FORMAT_VERSION} | value.model_dump(mode="json")
    path.write_text(json.dumps(content | {"checksum": checksum(content)}, indent=1) + "\n", encoding="utf-8")


def read_checked(path: Path, kind: type[T], remedy: str) -> T:
    try:
        content = dict(json.loads(path.read_bytes()))
        if content["format_version"] > RUN_FORMAT_VERSION:
            raise InputError(
                f"{path} has run format {content['format_version']}, which needs a newer cltool."
            )
        if content.pop("checksum") != checksum(content):
            raise ValueError("wrong checksum")
        return kind.model_validate(content)
    except (OSError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing, damaged or edited. {remedy}") from error


def checksum(content: dict[str, Any]) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
