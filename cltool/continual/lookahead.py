"""Summarising a stream's next domains on other threads, while the present one is scored and stored."""

from collections import deque
from collections.abc import Generator, Sequence
from math import prod

from cltool.continual.new_domain import NewDomain
from cltool.continual.scoring import domains_to_score
from cltool.continual.state import AnyState
from cltool.continual.streams import LearnableStream
from cltool.continual.summarised_state import SummarisedState
from cltool.data.sites import site_of
from cltool.threads import MAX_THREADS, workers

MAX_VALUES_AHEAD = 2**23
"""The domains that are read early have at most this many values in all, which bounds their memory."""


def new_domains(
    state: AnyState, stream: LearnableStream, stages: Sequence[range]
) -> Generator[NewDomain, None, None]:
    """Yield a domain for each of the `stages`, which the caller learns before it asks for the next.

    A summary depends on its own domain alone, so a summarising learner starts on later ones meanwhile.
    It does not beside an encoder, which takes far longer and needs the cores itself.
    """
    if not isinstance(state, SummarisedState) or stream.features:
        yield from (NewDomain(state, stream, stage) for stage in stages)
        return
    stream.inputs = state.inputs
    begun: deque[NewDomain] = deque()
    with workers() as pool:
        for stage in stages:
            new = NewDomain(state, stream, stage)
            while len(begun) > MAX_THREADS or (begun and sum(map(_values, [*begun, new])) > MAX_VALUES_AHEAD):
                yield begun.popleft()
            deploys = stage is stages[-1]
            is_scored = bool(domains_to_score(state, stage.stop, deploys))
            site = site_of(state.manifest, state.manifest.domains[stage.start])
            state.begin(pool, new.domain, site, is_scored, deploys)
            begun.append(new)
        while begun:
            yield begun.popleft()


def _values(new: NewDomain) -> int:
    info = new.stream.raw.manifest.domains[new.positions[0]]
    return (info.train + info.test) * prod(new.stream.inputs.shape)
