"""From the samples of an update to the domains that it adds."""

import logging
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from shlex import quote
from statistics import median

import numpy as np

from cltool.data.alignment import positions
from cltool.data.manifest import Manifest, Origin
from cltool.data.names import loose, some, tidy
from cltool.data.own.corrections import Finding, Repeat, repeats_in
from cltool.data.own.erased import Mask
from cltool.data.own.frame import DataSource, Frame
from cltool.data.own.hashing import Hashes, label_hashes, sum_of_hashes
from cltool.data.own.known_rows import KnownRows, may_be_known
from cltool.data.own.paths import stem
from cltool.data.own.periods import days_named
from cltool.data.own.splits import Cut, Indices, Labelled, all_rows, split_domains
from cltool.data.sites import days_of, domain_column_name, is_cut_by_time, site_of
from cltool.data.stream_data import DomainRows
from cltool.errors import InputError

log = logging.getLogger(__name__)

FEWEST_ROWS, ENOUGH_ROWS = 10, 100
MIN_SPLIT_ROWS = 2
"""A domain needs a row to train on and one to test on."""
REPLACE = "To put it in a domain's place, pass --replace with that domain's --name."
UNCHECKED = (
    " The labels of {} cannot be checked without the rest of their domain. Corrections need --replace."
)


class AlreadyLearned(InputError):
    """The run knows every row of an update."""


class GrowingExport(Exception):
    """Data has a forgotten domain's name, but both old and new rows, so it is not that domain's own file."""


@dataclass(frozen=True)
class Arrival:
    """Data that is to follow the domains of `manifest`, or to replace one."""

    source: DataSource
    manifest: Manifest
    name: str | None
    known: KnownRows
    replacing: bool

    def domains(
        self, data: Labelled, cut: Cut, origin: Origin, is_named_by_rows: bool = False
    ) -> list[DomainRows]:
        """Return the new rows of `cut`, in domains that are large enough and have names of their own.

        The parts of a cut that `is_named_by_rows` are periods or values of the --domain column, not files.
        """
        self._require_known_label(data)
        are_sites = is_named_by_rows and domain_column_name(self.manifest) is not None
        cut = self._in_known_spelling(cut) if are_sites else cut
        parts = self._new_rows(data, cut, is_named_by_rows, are_sites)
        cut = self._regrouped(data, parts, is_named_by_rows, are_sites)
        domains = split_domains(data, cut, origin)
        if len(cut) == 1 and self.name and data.dates is None and days_named(self.name)[0]:
            domains = [replace(domains[0], days=days_named(self.name))]
        if test_only := [domain.name for domain in domains if domain.is_test_only]:
            log.warning("Left out, as they have only a test part: %s.", some(test_only))
        domains = [domain for domain in domains if not domain.is_test_only]
        names = self._names([domain.name for domain in domains], is_named_by_rows)
        sites = [domain.name if are_sites else self._replaced_site() for domain in domains]
        return [
            replace(domain, name=name, site="" if site == name else site)
            for domain, name, site in zip(domains, names, sites, strict=True)
        ]

    def _in_known_spelling(self, cut: Cut) -> Cut:
        """Name each site as the run does, such as 7 for 07. Two that the data tells apart stay apart."""
        known = [site_of(self.manifest, domain) or "" for domain in self.manifest.domains]
        names = [name for name, _ in cut]
        places = positions(names, known).tolist()
        uses = Counter(places)
        return [
            (known[place] if place >= 0 and uses[place] == 1 else name, rows)
            for (name, rows), place in zip(cut, places, strict=True)
        ]

    def _replaced_site(self) -> str:
        """Return the site of the domain that is being replaced, for data that does not name its own."""
        replaced = (old for old in self.manifest.domains if self.replacing and old.name == self.name)
        return next((old.site for old in replaced), "")

    def _regrouped(self, data: Labelled, cut: Cut, is_named_by_rows: bool, are_sites: bool) -> Cut:
        """Join the parts that cannot be domains of their own."""
        if self.replacing and (self.name or not is_named_by_rows):
            largest, _ = max(cut, key=lambda part: len(part[1]))
            return [(largest, all_rows(cut))]
        if not (self.replacing or are_sites):
            return self._joined(data, cut)
        # A small site's rows would be wrong under another site's name, so only single rows lose theirs.
        lone = [part for part in cut if len(part[1]) < MIN_SPLIT_ROWS]
        if len(lone) >= MIN_SPLIT_ROWS:
            pooled = _unique(stem(self.source), dict(cut))
            log.info("The single rows of %s make one domain, '%s'.", some(dict(lone)), pooled)
            cut = [*(part for part in cut if len(part[1]) >= MIN_SPLIT_ROWS), (pooled, all_rows(lone))]
        return joined(cut, [len(rows) < MIN_SPLIT_ROWS for _, rows in cut])

    def _names(self, parts: Sequence[str], is_named_by_rows: bool) -> list[str]:
        name = tidy(self.name or "")
        taken = self.manifest.names
        if self.replacing and (name or not is_named_by_rows):
            return [name or stem(self.source)]
        if len(parts) == 1 and name in taken:
            raise InputError(
                f"The run has a domain '{name}' of other data. Choose another --name.\n{REPLACE}"
            )
        if len(parts) > 1:
            wanted = [f"{name} {part}".strip() for part in parts]
        else:
            wanted = [name or (parts[0] if is_named_by_rows else stem(self.source))]
        for each in wanted:
            taken.append(_unique(each, taken))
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

    def _new_rows(self, data: Labelled, cut: Cut, is_named_by_rows: bool, are_sites: bool) -> Cut:
        """Leave out the rows that the run has learned or erased, and refuse corrections among them."""
        hashes = self.known.hashes(data.x, data.inputs)
        is_known = self._known(data, cut, hashes, are_sites)
        erased = self._erased(data, cut, is_known, is_named_by_rows)
        is_erased = np.zeros(len(hashes), bool)
        for rows in erased.values():
            is_erased[rows] = True
        if erased:  # a checksum may now find a domain that came after an erased one
            cut = [(name, rows[~is_erased[rows]]) for name, rows in cut]
            is_known |= self._known(data, cut, hashes, are_sites)
            log.warning(
                "Left out %s rows of the forgotten %s. To learn one again, give it alone, with its --name.",
                f"{is_erased.sum():,}",
                some(erased),
            )
        unchecked = self._check_labels(
            data, cut if are_sites else [("", np.sort(all_rows(cut)))], hashes, is_known
        )
        note = UNCHECKED.format(f"{unchecked:,}") if unchecked else ""
        if (is_known | is_erased).all():
            content = f"{sum_of_hashes(data.x, data.y):x}"
            named = next(
                (f", as '{old.name}'" for old in self.manifest.domains if old.content == content), ""
            )
            rows_meant = f"{is_known.sum():,} other rows" if erased else f"{len(is_known):,} rows"
            raise AlreadyLearned(
                f"The run has learned all {rows_meant} of {self.source} already{named}.{note}"
            )
        if is_known.any():
            log.warning(
                "Left out %s of the %s rows, which the run has learned already.%s",
                f"{is_known.sum():,}",
                f"{len(is_known):,}",
                note,
            )
        return [(name, rows[~is_known[rows]]) for name, rows in cut if not is_known[rows].all()]

    def _known(self, data: Labelled, cut: Cut, hashes: Hashes, are_sites: bool) -> Mask:
        """Mark the rows of `cut` whose inputs the run has learned."""
        labels = label_hashes(data.y, data.classes)
        is_known = np.zeros(len(hashes), bool)
        in_order = np.sort(all_rows(cut))
        for start, stop, _ in self.known.copies(hashes[in_order]):
            is_known[in_order[start:stop]] = True
        sites = {site_of(self.manifest, domain) for domain in self.manifest.domains if domain.content}
        for name, rows in cut:  # one by one, so that a new period loses no row to a false match
            if are_sites and name not in sites and self.known.has_other_labels(hashes[rows], labels[rows]):
                is_known[rows] = False  # a new store can have the very same days and products as another
                continue
            rows = rows[~is_known[rows]]
            is_known[rows] = self.known.among(hashes[rows])
        return is_known & may_be_known(self.manifest, data.dates, len(is_known))

    def _erased(self, data: Labelled, cut: Cut, is_known: Mask, is_named_by_rows: bool) -> dict[str, Indices]:
        """Return the rows of each forgotten domain, unless the data is just those and so is meant."""
        presumed = self.known.erased.presumed
        is_one_period_or_site = is_named_by_rows and len(cut) == 1
        if presumed and (presumed.checksum or not is_one_period_or_site):
            is_old = is_known.copy()
            is_old[presumed.copy_among(data, np.sort(all_rows(cut)), is_known)] = True
            if is_old.any() and not is_old.all():
                raise GrowingExport
        erased = self.known.erased.rows_in(self.manifest, data, cut, is_known, is_named_by_rows)
        has_nothing_else = sum(map(len, erased.values())) >= len(is_known)
        return {} if has_nothing_else and (len(erased) == 1 or self.name) else erased

    def _check_labels(self, data: Labelled, parts: Cut, hashes: Hashes, is_known: Mask) -> int:
        """Refuse corrections, and count the known rows whose labels cannot be checked.

        Rows that turn out to be new cases with the inputs of old ones lose their mark in `is_known`.
        """
        has_new_rows = not is_known[all_rows(parts)].all()
        is_unchecked = is_known.copy()
        for repeat in list(repeats_in(self.known, data, hashes, parts, is_known)):
            is_unchecked[repeat.rows] = False
            if repeat.finding is Finding.COINCIDENCE or (
                repeat.finding is Finding.SAME_DESIGN and has_new_rows
            ):
                is_known[repeat.rows] = False
            elif repeat.finding is not Finding.SAME_LABELS:
                raise self._refusal_of(repeat)
        return int(is_unchecked.sum())

    def _refusal_of(self, repeat: Repeat) -> InputError:
        domain = f"'{repeat.domain.name}'" if repeat.domain else "a learned domain"
        flags = f"--replace --name {quote(repeat.domain.name) if repeat.domain else 'DOMAIN'}"
        if repeat.finding is Finding.SELECTED:
            return InputError(
                f"{self.source} has {len(repeat.rows):,} scattered rows of {domain}, which look like "
                f"corrections.\nGive any new rows without them. To correct labels, give all rows of {domain} "
                f"and no others, with {flags}."
            )
        return InputError(
            f"{self.source} has the inputs of {domain}, with other labels.\n"
            f"Give those rows alone, with {flags}. Any new rows can follow in another update."
        )

    def _joined(self, data: Labelled, cut: Cut) -> Cut:
        """Late rows of learned periods, and a part that is too small, join a neighbour."""
        learned = [domain for domain in self.manifest.domains if not domain.is_test_only]
        fewest, late = FEWEST_ROWS, []
        dated = [domain for domain in learned if days_of(domain)[0]]
        if dated and is_cut_by_time(self.manifest):
            newest = max(dated, key=days_of)
            first, last = days_of(newest)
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


def _unique(name: str, taken: Container[str]) -> str:
    """A pipeline may deliver every month's data under one file name."""
    return next(free for free in chain([name], (f"{name} ({n})" for n in count(2))) if free not in taken)
