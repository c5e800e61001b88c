"""The order of any stream's domains, and those that are only tested on."""

from collections.abc import Sequence
from dataclasses import replace

from cltool.data.names import domain_number
from cltool.data.settings import StreamSettings
from cltool.data.stream_data import DomainRows, Rows, StreamData
from cltool.errors import InputError


def places_of(given: Sequence[str], names: Sequence[str]) -> list[int]:
    """Commas separate names, unless a domain has them in its own."""
    parts = [part for text in given for part in ([text] if text in names else text.split(","))]
    places = [domain_number(part, names) for part in parts]
    if len(set(places)) < len(places):
        raise InputError(f"'{','.join(given)}' names a domain twice.")
    return places


def arranged(data: StreamData, settings: StreamSettings) -> StreamData:
    """The domains of stream.order come first, then the others, and last those that are only tested on."""
    names = [domain.name for domain in data.domains]
    first, test_only = places_of(settings.order, names), places_of(settings.test_only, names)
    order = [*first, *(place for place in range(len(names)) if place not in first)]
    domains = [
        _tested_only(data.domains[place]) if place in test_only else data.domains[place] for place in order
    ]
    if all(domain.is_test_only for domain in domains):
        raise InputError("stream.test_only leaves no domain to train on.")
    if data.tasks and test_only:
        raise InputError("stream.test_only does not suit tasks, since no other task teaches their classes.")
    return replace(data, domains=sorted(domains, key=lambda domain: domain.is_test_only))


def _tested_only(domain: DomainRows) -> DomainRows:
    return replace(domain, train=Rows(domain.train.y[:0], ()), validation=0)
