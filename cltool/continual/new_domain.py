"""Prepare a stream's domain for learning, and build the summary that the run keeps of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cltool.continual.arriving_rows import fingerprint_in, kept_rows_in
from cltool.continual.checks.targets import level_of
from cltool.continual.columns import with_domains, with_sites, with_whole_stream
from cltool.continual.kept_rows import NamedRows
from cltool.continual.scoring import HeldOutRows
from cltool.continual.state import AnyState
from cltool.continual.streams import LearnableStream
from cltool.continual.summarised_state import SummarisedState
from cltool.continual.summary import DomainFacts, DomainSummary
from cltool.data.categories import chunks_of, warn_of_rare_values
from cltool.data.manifest import DomainInfo, Inputs
from cltool.data.sites import days_of, is_cut_by_time, site_of
from cltool.data.stream_data import Placement
from cltool.learners.base import Batch, DomainToLearn
from cltool.threads import one_blas_thread


def domain_of(
    state: AnyState, stream: LearnableStream, positions: Sequence[int], number: int, is_update: bool = False
) -> DomainToLearn:
    """Describe the stream's domains at `positions` to a learner, as the run's domain of index `number`."""
    train = state.settings.train
    manifest = stream.raw.manifest
    first = manifest.domains[positions[0]]
    # The same groups are tested in every domain, so learning their rows would inflate the later scores.
    is_grouped = manifest.origin and manifest.origin.group
    is_reserved = first.is_split_given or train.validation_rows(first) or state.test_rows_to_keep
    stays_held_out = is_grouped or is_reserved
    return DomainToLearn(
        number=number,
        name=first.name,
        classes=manifest.classes,
        inputs=stream.inputs,
        stream=stream,
        counts={position: state.learner.training_rows(manifest.domains[position]) for position in positions},
        may_learn_held_out=bool(
            manifest.origin and first.test and train.learn_held_out and not stays_held_out
        ),
        is_update=is_update,
    )


def hold_out_test_rows(state: SummarisedState, stream: LearnableStream) -> None:
    """Summarise the learned domains again without their test rows, so that a refitted model can be scored."""
    stream.inputs = state.inputs
    for number in range(state.learned):
        state.hold_out(domain_of(state, stream, [number], number))


@dataclass(frozen=True)
class NewDomain:
    """Represent the data that a run learns next: the stream's domain at `positions`.

    There are several positions only where domains are pooled for joint training. The rows of an update may
    also be added to a domain that was already learned.
    """

    state: AnyState
    stream: LearnableStream
    positions: Sequence[int]
    is_update: bool = False
    is_checked: bool = False
    """If true, the data checks (default gates) are run on the new rows."""
    placement: Placement = field(default_factory=Placement)

    @property
    def info(self) -> DomainInfo:
        """Return the name, size and dates of the new rows, without any domain to which they are added."""
        return self.stream.raw.manifest.domains[self.positions[-1]]

    @cached_property
    def joined_domain(self) -> int | None:
        """Return the index of the learned domain that the rows are added to, or None for a new domain."""
        return self.state.manifest.names.index(self.placement.joins) if self.placement.joins else None

    @property
    def is_late(self) -> bool:
        """Tell whether an update's rows arrive out of order, and end before a learned period begins."""
        if not (self.is_update and is_cut_by_time(self.state.manifest) and (end := days_of(self.info)[1])):
            return False
        return any(end < days_of(summary.info)[0] for summary in self.state.remembered)

    @property
    def is_representative(self) -> bool:
        """Tell whether the rows are many and recent enough to set a decision threshold or intervals."""
        return bool(self.info.test) and not self.placement.is_minor and not self.is_late

    def admit(self) -> DomainToLearn:
        """Extend the run's schema with the new columns, categories and classes, and return the domain."""
        state = self.state
        arriving = self.stream.raw.manifest
        changes: dict[str, Any] = {"inputs": self._inputs()}
        if self.is_update:
            domains = state.manifest.domains[: state.learned]
            if self.joined_domain is None:
                domains.append(self.info)
            elif self.placement.corrects is None:
                domains[self.joined_domain] = domains[self.joined_domain].joined_by(self.info)
            else:
                classes = sorted({*domains[self.joined_domain].classes, *self.info.classes})
                domains[self.joined_domain] = domains[self.joined_domain].model_copy(
                    update={"classes": classes}
                )
            changes |= {
                "domains": domains,
                "classes": arriving.classes,
                "table": arriving.table or state.manifest.table,
                "origin": arriving.origin,
            }
        state.manifest = state.manifest.model_copy(update=changes)
        self.stream.inputs = state.inputs
        return self.domain

    @cached_property
    def domain(self) -> DomainToLearn:
        number = self.state.learned if self.is_update else self.positions[0]
        number = number if self.joined_domain is None else self.joined_domain
        return domain_of(self.state, self.stream, self.positions, number, self.is_update)

    @cached_property
    def test(self) -> Batch:
        """Return the new test rows. If a run stores a sample of them, an update is scored on that sample."""
        keep = self.state.test_rows_to_keep
        return self.domain.held_out.evenly(keep) if self.is_update and keep else self.domain.held_out

    def tuning_rows(self) -> Batch:
        """Return held-out rows for choosing a threshold: any validation rows, or else the test rows."""
        position = self.positions[-1]
        if not self.state.settings.train.validation_rows(self.stream.raw.manifest.domains[position]):
            return self.test
        return self.stream.batch(position, "train", slice(self.domain.counts[position], None))

    def held_out_rows(self) -> HeldOutRows:
        """Return the source of every domain's test rows, for scoring once this domain has been learned."""
        if not self.is_update:
            return HeldOutRows(self.state, self.stream)
        is_whole_domain = self.joined_domain is None and self.info.test
        return HeldOutRows(self.state, arrived={self.domain.number: self.test} if is_whole_domain else {})

    def learned_alone(self) -> DomainSummary:
        """Return a summary of only the rows just learned, even if they were added to an older domain."""
        if self.joined_domain is None:
            return self.state.summaries[-1]
        assert isinstance(self.state, SummarisedState)
        with one_blas_thread():
            return DomainSummary(self.info, synthetic_rows=self.state.summarise(self.domain.whole)[0])

    def summaries(self, facts: DomainFacts) -> list[DomainSummary]:
        """Build the record that the run keeps of each new domain, still without model and synthetic rows."""
        facts = facts.model_copy(update={"is_update": self.is_update})
        if not self.domain.classes:
            y = self.domain.whole.y.astype(float)
            signs = np.unique(np.sign(y)).astype(int).tolist()
            level = level_of(y + self.state.manifest.target_offset)
            facts = facts.model_copy(update={"signs": signs, "level": level})
        summaries = [self._summary(position, facts) for position in self.positions]
        return summaries if self.joined_domain is None else [self._joined(self.joined_domain, summaries[0])]

    def _joined(self, number: int, new: DomainSummary) -> DomainSummary:
        """Return the summary of the learned domain `number` with the `new` rows added. Its scores stay."""
        old = self.state.summaries[number]
        manifest = self.state.manifest
        info = manifest.domains[number]
        is_tiny = new.rows < self.state.abilities.min_rows
        facts = {
            "signs": sorted({*old.facts.signs, *new.facts.signs}),
            "level": old.facts.level,
            "learned_held_out": old.facts.learned_held_out,
            "unsummarised_rows": old.facts.unsummarised_rows + new.rows * is_tiny,
        }
        joined = DomainSummary(
            info,
            [manifest.classes[label] for label in info.classes],
            old.site,
            new.facts.model_copy(update=facts),
            fingerprints=[*old.fingerprints, *new.fingerprints],
            scores=old.scores,
            measured_at=old.measured_at,
        )
        if tests := list(filter(None, [old.test, new.test])):
            both = NamedRows.joined(tests)
            count = self.state.test_rows_to_keep or len(both.batch.y)
            joined.test = replace(both, batch=both.batch.evenly(count))
        if old.kept and new.kept and self.placement.corrects is not None:
            joined.kept = old.kept.corrected(self.placement.corrects, new.kept.rows)
            joined.fingerprints = joined.kept.fingerprints(old.fingerprints)
        elif old.kept and new.kept:
            renumbered = replace(new.kept, batches=new.kept.batches + len(old.fingerprints))
            joined.kept = old.kept.followed_by(renumbered)
        return joined

    def _summary(self, position: int, facts: DomainFacts) -> DomainSummary:
        manifest = self.stream.raw.manifest
        info = manifest.domains[position]
        classes = [manifest.classes[label] for label in info.classes]
        summary = DomainSummary(info, classes, site_of(self.state.manifest, info), facts)
        if manifest.origin:
            summary.fingerprints = [fingerprint_in(self.stream.raw, position)]
        if self.state.keeps_rows:
            summary.kept = kept_rows_in(self.stream, position, self.domain, summary.fingerprints[0])
        if info.test and (keep := self.state.test_rows_to_keep):
            rows = self.stream.evenly(position, "test", keep)
            summary.test = NamedRows(rows, self.stream.inputs, manifest.classes)
        return summary

    def _inputs(self) -> Inputs:
        """Return the run's input schema, extended with the columns and categories of the new rows."""
        state = self.state
        inputs = state.manifest.inputs
        if not state.abilities.takes_all_columns:
            raw = self.stream.raw
            inputs = with_domains(inputs, raw, self.positions)
            if inputs.columns and self.positions[0] == 0:  # A command warns once, of its first domain.
                warn_of_rare_values(inputs, raw.manifest, chunks_of(raw, self.positions))
            return inputs
        if self.positions[0] == 0 and self.is_update:
            # Only an update brings categories. A new run has counted those of its whole stream already.
            inputs = with_sites(inputs, state.manifest, (summary.info for summary in state.remembered))
            return with_whole_stream(inputs, self.stream.raw)
        return inputs
