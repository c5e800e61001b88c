"""Downloads, kept in the cache only when their checksum is right."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pooch
from requests import RequestException

from cltool.errors import RunError
from cltool.files import cache_home
from cltool.progress import Advance, log_level, progress_bar

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Remote:
    name: str
    checksum: str
    """As "sha256:..." or "md5:..."."""
    size: int | None
    """In bytes where it is known, for the progress bar."""
    mirrors: Sequence[str]


def download(remote: Remote, folder: str) -> Path:
    """The cached copy of `remote`, fetched from the first mirror that has it intact."""
    place = cache_home() / "downloads" / folder
    own_mirror = os.environ.get("CLTOOL_MIRROR")
    failures = []
    for mirror in [own_mirror] if own_mirror else remote.mirrors:
        url = f"{mirror.rstrip('/')}/{remote.name}"
        if not (place / remote.name).exists():
            log.info("Downloading %s", url)
        try:
            with (
                log_level(pooch.get_logger(), logging.WARNING),
                progress_bar(remote.name, remote.size) as advance,
            ):
                fetch = pooch.HTTPDownloader(_Bar(advance), chunk_size=2**16, timeout=TIMEOUT_SECONDS)
                return Path(pooch.retrieve(url, remote.checksum, remote.name, place, downloader=fetch))
        except RequestException as error:
            status = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
            failures.append(f"  {url}: {status}")
        except ValueError:
            failures.append(f"  {url}: wrong checksum")
    remedy = "Try again, pass a local copy with --source, or name another server in CLTOOL_MIRROR."
    raise RunError("\n".join([f"Could not download {remote.name}:", *failures, remedy]))


@dataclass
class _Bar:
    """Our progress bar in the form that pooch drives."""

    update: Advance
    total: int = 0

    def reset(self) -> None: ...

    def close(self) -> None: ...
