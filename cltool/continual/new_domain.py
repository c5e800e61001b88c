"""A domain on its way from a stream into a state."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cltool.continual.checks.targets import level_of
from cltool.continual.columns import with_domains, with_sites, with_whole_stream
from cltool.continual.scoring import HeldOutRows
from cltool.continual.state import AnyState, SummarisedState
from cltool.continual.streams import LearnableStream
from cltool.continual.summary import DomainFacts, DomainSummary, KeptRows
from cltool.data.manifest import Inputs
from cltool.data.own.known_rows import RowFilter
from cltool.data.sites import site_of
from cltool.learners.base import Batch, Domain


def domain_of(
    state: AnyState, stream: LearnableStream, positions: Sequence[int], number: int, is_update: bool = False
) -> Domain:
    """Return the stream's domains at `positions` as a learner takes them, as the run's domain `number`."""
    train = state.settings.train
    manifest = stream.raw.manifest
    first = manifest.domains[positions[0]]
    is_held_out_for_good = first.is_split_given or train.validation_rows(first) or state.test_rows_to_keep
    return Domain(
        number=number,
        name=first.name,
        classes=manifest.classes,
        inputs=stream.inputs,
        stream=stream,
        counts={position: state.learner.training_rows(manifest.domains[position]) for position in positions},
        may_learn_held_out=bool(manifest.origin and train.learn_held_out and not is_held_out_for_good),
        is_update=is_update,
    )


def hold_out_test_rows(state: SummarisedState, stream: LearnableStream) -> None:
    """Summarise the learned domains again without their test rows, so that a refitted model can be scored."""
    stream.inputs = state.inputs
    for number in range(state.learned):
        state.hold_out(domain_of(state, stream, [number], number))


@dataclass(frozen=True)
class NewDomain:
    """The stream's domains at `positions`, which the state learns next. Only pooled domains are several."""

    state: AnyState
    stream: LearnableStream
    positions: Sequence[int]
    is_update: bool = False
    is_checked: bool = False
    """Whether the default gates judge it."""

    def admit(self) -> Domain:
        """Give the state the columns, categories and classes that this domain brings, and return it."""
        state = self.state
        arriving = self.stream.raw.manifest
        changes: dict[str, Any] = {"inputs": self._inputs()}
        if self.is_update:
            domains = [arriving.domains[position] for position in self.positions]
            changes |= {
                "domains": [*state.manifest.domains[: state.learned], *domains],
                "classes": arriving.classes,
                "table": arriving.table or state.manifest.table,
                "origin": arriving.origin,
            }
        state.manifest = state.manifest.model_copy(update=changes)
        self.stream.inputs = state.inputs
        return self.domain

    @cached_property
    def domain(self) -> Domain:
        number = self.state.learned if self.is_update else self.positions[0]
        return domain_of(self.state, self.stream, self.positions, number, self.is_update)

    @cached_property
    def test(self) -> Batch:
        """The rows that it is scored on. An update takes those that the run keeps, if it keeps any."""
        keep = self.state.test_rows_to_keep
        return self.domain.held_out.evenly(keep) if self.is_update and keep else self.domain.held_out

    def tuning_rows(self) -> Batch:
        """Return unlearned rows to choose a threshold on: any validation rows, or else the test rows."""
        position = self.positions[-1]
        if not self.state.settings.train.validation_rows(self.stream.raw.manifest.domains[position]):
            return self.test
        return self.stream.batch(position, "train", slice(self.domain.counts[position], None))

    def held_out_rows(self) -> HeldOutRows:
        """Return the rows that the run's domains can be scored on, once this one is learned."""
        if self.is_update:
            return HeldOutRows(self.state, arrived={self.domain.number: self.test})
        return HeldOutRows(self.state, self.stream)

    def summaries(self, facts: DomainFacts) -> list[DomainSummary]:
        """Return what the run keeps of it, apart from what the learner adds."""
        facts = facts.model_copy(update={"is_update": self.is_update})
        if not self.domain.classes:
            y = self.domain.whole.y.astype(float)
            signs = np.unique(np.sign(y)).astype(int).tolist()
            level = level_of(y + self.state.manifest.target_offset)
            facts = facts.model_copy(update={"signs": signs, "level": level})
        return [self._summary(position, facts) for position in self.positions]

    def _summary(self, position: int, facts: DomainFacts) -> DomainSummary:
        manifest = self.stream.raw.manifest
        info = manifest.domains[position]
        classes = [manifest.classes[label] for label in info.classes]
        summary = DomainSummary(info, classes, site_of(self.state.manifest, info), facts)
        if manifest.origin:
            summary.row_hashes = RowFilter.of(self.stream.raw, position)
        if keep := self.state.test_rows_to_keep:
            rows = self.stream.evenly(position, "test", keep)
            summary.test = KeptRows(rows, self.stream.inputs, manifest.classes)
        return summary

    def _inputs(self) -> Inputs:
        state = self.state
        inputs = state.manifest.inputs
        if not state.abilities.takes_all_columns:
            return with_domains(inputs, self.stream.raw, self.positions)
        if self.positions[0] == 0 and self.is_update:  # a new run has counted the names in its whole stream
            inputs = with_sites(inputs, state.manifest, (summary.info for summary in state.remembered))
            return with_whole_stream(inputs, self.stream.raw)
        return inputs
