"""Merge several runs of the method blend, such as those of different sites, into one."""

from collections.abc import Iterator, Sequence

from cltool.continual import merging
from cltool.continual.data_checks import check_merge
from cltool.continual.summarised_state import SummarisedState
from cltool.data.names import some
from cltool.data.own.erased import ErasedDomains, Erasure
from cltool.errors import InputError
from cltool.evaluation.gates import Gate
from cltool.runs.erasing import erasures_of
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.versions import rebuilt
from cltool.storage.records import Event, now
from cltool.storage.run import Run


def merged(runs: Sequence[Run], is_checked: bool) -> tuple[Run, list[Gate]]:
    """Merge runs into a new run in memory, and leave the given runs unchanged.

    If `is_checked` is true, the results of the default data checks on the merge are returned with it.
    """
    opened = {run.path: LoadedRun.open(run) for run in runs}
    states = {}
    for path, loaded in opened.items():
        if not isinstance(loaded.state, SummarisedState):
            raise InputError(
                f"{path} learned with {loaded.info.method}, whose models cannot be merged.\n"
                "Train it with blend, the only method that supports merging."
            )
        if loaded.run.remaining_domains:
            raise InputError(f"{path} is unfinished. Repeat its train command first.")
        states[path] = loaded.state
    state = merging.merge(states)
    leader = opened[merging.leader(states)]
    draft = rebuilt(leader.run, state, leader.changes)
    event = Event(event="merged", domain=some(map(str, states)), time=now(), version=state.learned)
    erasures = [erasure for loaded in opened.values() for erasure in _erasures_after_merge(loaded, state)]
    values = list(dict.fromkeys(value for run in runs for value in run.history.erased_values))
    joined = Run.in_memory(
        draft.drafted(draft.versions, events=[event], erased=erasures, erased_values=values)
    )
    return joined, check_merge(states) if is_checked else []


def _erasures_after_merge(source: LoadedRun, merged_state: SummarisedState) -> Iterator[Erasure]:
    """Yield the records by which the merged run keeps out the rows that a source run has forgotten."""
    own, of_all = (
        ErasedDomains(remembered=[summary.info for summary in state.remembered])
        for state in (source.state, merged_state)
    )
    for erasure in erasures_of(source.run):
        if own.is_learned_again(erasure, source.manifest):
            continue
        if of_all.is_learned_again(erasure, merged_state.manifest):
            yield erasure.beside_namesake(source.manifest, source.run.path.resolve().name)
        else:
            yield erasure
