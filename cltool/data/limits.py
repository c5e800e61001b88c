"""The largest stream that cltool takes. Each limit is far above real data, and below what exhausts memory."""

from cltool.errors import InputError

DOMAINS = 10_000
CLASSES = 25_000
COLUMNS = 100_000
CATEGORIES = 100_000
LINE_CHARACTERS = 2**22
WORKBOOK_BYTES, WORKBOOK_CELLS = 2**30, 30_000_000
IMAGE_SIDE = 2048
SAMPLE_VALUES = 3 * IMAGE_SIDE**2
IMAGE_FILE_BYTES = 2**28
IMAGE_FILE_PIXELS = 80_000_000


def require_at_most(limit: int, count: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"There are {count:,} {what}, and the limit is {limit:,}. {remedy}")
