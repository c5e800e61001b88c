"""JSON that carries a checksum of its own content, so that damage cannot pass for a result."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

from cltool.data.manifest import Stored
from cltool.errors import InputError

RUN_FORMAT_VERSION = 5


def sealed(value: Stored) -> bytes:
    content = {"format_version": RUN_FORMAT_VERSION} | value.model_dump(mode="json")
    return (json.dumps(content | {"checksum": checksum(content)}, indent=1) + "\n").encode()


@contextmanager
def unsealed(data: bytes | None, path: Path, remedy: str) -> Iterator[dict[str, Any]]:
    """The content. Whatever goes wrong while the caller validates it counts as damage too."""
    try:
        content = dict(json.loads(data or b""))
        if content["format_version"] > RUN_FORMAT_VERSION:
            raise InputError(
                f"{path} has run format {content['format_version']}, which needs a newer cltool."
            )
        if content.pop("checksum") != checksum(content):
            raise ValueError("wrong checksum")
        yield content
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing, damaged or edited. {remedy}") from error


def checksum(content: dict[str, Any]) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
