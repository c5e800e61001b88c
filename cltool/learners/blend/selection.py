"""Which summaries the model reads, in an order that does not depend on the order in which they came."""

from collections.abc import Sequence
from hashlib import sha256

from cltool.learners.summarising import Summarised

MAX_SITES = 32
"""Only so many sites are pooled, so that a fit costs the same with a thousand. Each keeps its expert."""


def by_site(summaries: Sequence[Summarised]) -> dict[str, list[Summarised]]:
    sites: dict[str, list[Summarised]] = {}
    for summary in summaries:
        if summary.site is not None:
            sites.setdefault(summary.site, []).append(summary)
    return sites


def groups(summaries: Sequence[Summarised], is_sequence: bool) -> list[list[Summarised]]:
    """Return the summaries with synthetic rows: those of each site, and each other one on its own.

    Of very many sites only the largest are read. A sequence keeps its order.
    """
    if is_sequence:
        return [[summary] for summary in summaries if summary.synthetic_rows]
    sites = by_site(summaries)

    def size_and_lot(site: str) -> tuple[int, bytes]:
        return -sum(summary.rows for summary in sites[site]), sha256(site.encode()).digest()

    chosen = [in_order(sites[site]) for site in sorted(sites, key=size_and_lot)[:MAX_SITES]]
    others = in_order([summary for summary in summaries if summary.site is None])
    return [group for group in chosen if group] + [[summary] for summary in others]


def in_order(summaries: Sequence[Summarised]) -> list[Summarised]:
    """Return those that have synthetic rows, sorted by their content."""
    return sorted((summary for summary in summaries if summary.synthetic_rows), key=_digest)


def _digest(summary: Summarised) -> bytes:
    assert summary.synthetic_rows
    return sha256(b"".join(array.tobytes() for array in summary.synthetic_rows.to_arrays().values())).digest()
