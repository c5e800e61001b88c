"""From the samples of an update to the domains that it adds."""

import logging
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, pairwise
from statistics import median

import numpy as np

from cltool.data.manifest import DomainInfo, Manifest, Origin
from cltool.data.names import loose, some, tidy
from cltool.data.own.frame import DataSource, Frame
from cltool.data.own.hashing import label_hashes, sum_of_hashes
from cltool.data.own.known_rows import KnownRows
from cltool.data.own.paths import stem
from cltool.data.own.periods import days_named, is_period
from cltool.data.own.splits import Cut, Labelled, all_rows, split_domains
from cltool.data.stream_data import DomainRows
from cltool.errors import InputError

log = logging.getLogger(__name__)

FEWEST_ROWS, ENOUGH_ROWS = 10, 100
REPLACE = "To put it in a domain's place, pass --replace with that domain's --name."


class AlreadyLearned(InputError):
    """The run knows every row of an update."""


@dataclass(frozen=True)
class Arrival:
    """Data that is to follow the domains of `manifest`, or to replace one."""

    source: DataSource
    manifest: Manifest
    name: str | None
    known: KnownRows
    replacing: bool

    def domains(self, data: Labelled, cut: Cut, origin: Origin) -> list[DomainRows]:
        """The new rows of `cut`, in domains that are large enough and have names of their own."""
        self._require_known_label(data)
        cut = self._unknown_rows(data, cut)
        cut = [(cut[0][0], all_rows(cut))] if self.replacing else self._joined(data, cut)
        domains = split_domains(data, cut, origin)
        if len(cut) == 1 and self.name and data.dates is None and days_named(self.name)[0]:
            domains = [replace(domains[0], days=days_named(self.name))]
        if test_only := [domain.name for domain in domains if domain.is_test_only]:
            log.warning("Left out, as they have only a test part: %s.", some(test_only))
        domains = [domain for domain in domains if not domain.is_test_only]
        names = self._names([domain.name for domain in domains])
        return [replace(domain, name=name) for domain, name in zip(domains, names, strict=True)]

    def _names(self, parts: Sequence[str]) -> list[str]:
        name, taken = tidy(self.name or ""), self.manifest.names
        if self.replacing:
            return [name or stem(self.source)]
        if len(parts) == 1 and name in taken:
            raise InputError(
                f"The run has a domain '{name}' of other data. Choose another --name.\n{REPLACE}"
            )
        for wanted in (
            [f"{name} {part}".strip() for part in parts] if parts[1:] else [name or stem(self.source)]
        ):
            taken.append(_unique(wanted, taken))
        return taken[-len(parts) :]

    def _require_known_label(self, data: Labelled) -> None:
        if isinstance(self.source, Frame) and self.source.may_have_only_new_labels:
            return
        classes = self.manifest.classes
        labels = [data.classes[code] for code in np.unique(data.y)] if classes else []
        if len(classes) > 1 and len(labels) > 1 and not set(map(loose, labels)) & set(map(loose, classes)):
            raise InputError(
                f"None of the labels in {self.source} is known: it has {some(labels)}, and the run "
                f"{some(classes)}.\nWrite them as the run does. If they are new classes, add some samples "
                "of a known one."
            )

    def _unknown_rows(self, data: Labelled, cut: Cut) -> Cut:
        hashes, labels = self.known.hashes(data.x, data.inputs), label_hashes(data.y, data.classes)
        is_known, is_relabelled = np.zeros(len(hashes), bool), self.known.has_other_labels(hashes, labels)
        for start, stop, _ in self.known.copies(hashes):
            is_known[start:stop] = True
        for _, rows in cut:  # one by one, so that a new period loses no row to a false match
            rows = rows[~is_known[rows]]
            is_known[rows] = self.known.among(hashes[rows])
            is_relabelled |= self.known.has_other_labels(hashes[rows], labels[rows])
        if is_known.all() and is_relabelled:
            raise InputError(
                f"{self.source} has the inputs of a learned domain, with other labels.\n{REPLACE}"
            )
        if is_known.all():
            content = f"{sum_of_hashes(data.x, data.y):x}"
            named = next(
                (f", as '{old.name}'" for old in self.manifest.domains if old.content == content), ""
            )
            raise AlreadyLearned(
                f"The run has learned all {len(is_known):,} rows of {self.source} already{named}."
            )
        if is_known.any():
            log.warning(
                "Left out %s of the %s rows, which the run has learned already.%s",
                f"{is_known.sum():,}",
                f"{len(is_known):,}",
                " Their labels have changed, which only --replace takes up." if is_relabelled else "",
            )
        return [(name, rows[~is_known[rows]]) for name, rows in cut if not is_known[rows].all()]

    def _joined(self, data: Labelled, cut: Cut) -> Cut:
        """Late rows of learned periods, and a part that is too small, join a neighbour."""
        learned = [domain for domain in self.manifest.domains if not domain.is_test_only]
        fewest, late = FEWEST_ROWS, []
        if (dated := [domain for domain in learned if _days(domain)[0]]) and _is_in_time(
            self.manifest, dated
        ):
            newest = max(dated, key=_days)
            first, last = _days(newest)
            is_named = len(cut) == 1 and days_named(self.name or "")[0]
            names = [self.name or ""] if is_named else [name for name, _ in cut]
            ends = [data.days(name, rows)[1] for name, (_, rows) in zip(names, cut, strict=True)]
            if all(ends) and max(ends) < first:
                raise InputError(
                    f"{self.source} ends on {max(ends)}, before the run's newest domain, '{newest.name}'.\n"
                    f"Give it together with newer data, or train again on all periods in order. {REPLACE}"
                )
            late = [place for place, end in enumerate(ends) if end and end <= last]
            usual = median(domain.train + domain.test for domain in learned)
            fewest = int(np.clip(usual / 10, FEWEST_ROWS, ENOUGH_ROWS))
        fewest = min(fewest, learned[0].train + learned[0].test)
        return joined(cut, [place in late or len(rows) < fewest for place, (_, rows) in enumerate(cut)])


def joined(cut: Cut, is_minor: Sequence[bool]) -> Cut:
    """Each minor part joins the domain before it, or else the first one after it."""
    hosts = [place for place, minor in enumerate(is_minor) if not minor] or [len(cut) - 1]
    parts = [cut[start:stop] for start, stop in zip([0, *hosts[1:]], [*hosts[1:], len(cut)], strict=True)]
    for host, part in zip(hosts, parts, strict=True):
        if guests := [name for name, _ in part if name != cut[host][0]]:
            log.info("The few or late rows of %s join '%s'.", some(guests), cut[host][0])
    return [(cut[host][0], all_rows(part)) for host, part in zip(hosts, parts, strict=True)]


def _is_in_time(manifest: Manifest, dated: Sequence[DomainInfo]) -> bool:
    """Whether its domains are periods, as their names or their dates show."""
    first = manifest.domains[0]
    if is_period(first.name) and first in dated:
        return True
    is_by_column = manifest.origin and manifest.origin.cut == "column"
    follow = [early[0] < late[0] and early[1] <= late[0] for early, late in pairwise(map(_days, dated))]
    return not is_by_column and len(follow) > 0 and all(follow)


def _days(domain: DomainInfo) -> tuple[str, str]:
    return (domain.first_day, domain.last_day) if domain.first_day else days_named(domain.name)


def _unique(name: str, taken: Container[str]) -> str:
    """A pipeline may deliver every month's data under one file name."""
    return next(free for free in chain([name], (f"{name} ({n})" for n in count(2))) if free not in taken)
