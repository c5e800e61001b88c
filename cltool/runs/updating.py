"""Adding one domain to a finished run, when the earlier ones' data may be gone."""

import logging
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import chain, count
from pathlib import Path

from cltool.data import limits
from cltool.data.manifest import Manifest
from cltool.data.names import some, tidy
from cltool.data.own.frame import DataSource
from cltool.data.own.new_data import reader_for
from cltool.data.own.paths import stem
from cltool.data.reader import Stream, open_stream
from cltool.data.settings import Dialect
from cltool.data.writer import save_stream, stream_in_memory
from cltool.errors import InputError
from cltool.evaluation.gates import Gated, Limits
from cltool.evaluation.results import Results
from cltool.evaluation.scoring import domain_scores, score
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.training.data import load_domain, read_samples
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData, as_attachment, to_keep
from cltool.runs.events import Event, now
from cltool.runs.features import encoded_stream
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.rescoring import rescored
from cltool.runs.results import accuracies, save_results, standing_of, summarise
from cltool.runs.row_hashes import hashes_to_keep, known_rows
from cltool.runs.training import record_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Update(Gated, Results):
    """The results with the new domain, also where a missed gate kept it out of the run."""

    domain: str
    new_classes: list[str]
    saved: bool
    """False after a missed gate, in a dry run, and for data that the run had learned already."""


def update_run(
    loaded: LoadedRun,
    data: DataSource,
    name: str | None,
    dialect: Dialect,
    gates: Limits,
    dry_run: bool,
    scratch: Path | None,
) -> Update:
    """The new domain is kept in the folder `scratch` meanwhile, or else in memory."""
    _require_updatable(loaded)
    gates.require_scores(loaded.trainer.settings.keep_test > 0)
    old = loaded.manifest.model_copy(update={"domains": loaded.manifest.domains[: loaded.learned]})
    name, known = tidy(name or "") or _free_name(data, old), known_rows(old, loaded.checkpoints)
    with ExitStack() as stack:
        with reader_for(old, data).read_domain(data, old, name, dialect, known) as domain_data:
            if scratch:
                save_stream(scratch / "domain.h5", domain_data, {})
            stream = stack.enter_context(
                open_stream(scratch / "domain.h5") if scratch else stream_in_memory(domain_data)
            )
        (domain,) = stream.manifest.domains
        gates.require_classes(stream.manifest.classes)
        if same := next((each for each in old.domains if each.content == domain.content), None):
            return _unchanged(loaded, same.name, gates, dry_run)
        if domain.name in old.names:
            raise InputError(
                f"{loaded.run.path} has a domain '{domain.name}' of other data. Choose another --name."
            )
        manifest = stream.manifest.model_copy(update={"domains": [*old.domains, domain]})
        with encoded_stream(stream, loaded.trainer.featurizer, scratch) as learnable:
            return _learn(loaded, learnable, stream, manifest, gates, dry_run)


def _require_updatable(loaded: LoadedRun) -> None:
    path, manifest = loaded.run.path, loaded.manifest
    if not manifest.origin:
        raise InputError(
            f"{path} learned a benchmark. update continues runs on `prepare table` or `prepare images`."
        )
    if loaded.trainer.method.pools_domains:
        raise InputError(
            f"{loaded.info.method} needs all domains at once. Prepare them together and train again."
        )
    was_rolled_back = any(each.event == "rolled_back" for each in loaded.run.events(loaded.records))
    if loaded.learned < len(manifest.domains) and not was_rolled_back:
        raise InputError(
            f"{path} has learned {loaded.learned} of its {len(manifest.domains)} domains.\n"
            "Repeat its train command first."
        )
    loaded.checkpoints[-1].require_whole()
    limits.require_at_most(limits.DOMAINS, loaded.learned + 1, "domains", "Start a new run.")


def _free_name(data: DataSource, manifest: Manifest) -> str:
    """A pipeline may deliver every month's data under one file name."""
    names = chain([stem(data)], (f"{stem(data)} ({number})" for number in count(2)))
    return next(name for name in names if name not in manifest.names)


def _unchanged(loaded: LoadedRun, domain: str, gates: Limits, dry_run: bool) -> Update:
    """A pipeline that repeats its last update gets the same verdict."""
    log.warning("%s has learned this very data already, as '%s'.", loaded.run.path, domain)
    if not dry_run:
        save_results(loaded.run, loaded.records)  # a kill may have come between a checkpoint and this
    records = loaded.records
    if gates.on_metrics and not records[-1].before:
        records = rescored(loaded, EvalData(None, loaded.checkpoints))
    results = summarise(loaded.run, records)
    verdicts = gates.check(results.score, standing_of(loaded.manifest, records))
    return Update(**vars(results), gates=verdicts, domain=domain, new_classes=[], saved=False)


def _learn(
    loaded: LoadedRun, stream: Stream, raw: Stream, manifest: Manifest, gates: Limits, dry_run: bool
) -> Update:
    trainer, number, keep = loaded.trainer, loaded.learned, loaded.trainer.settings.keep_test
    if new_classes := manifest.classes[len(loaded.manifest.classes) :]:
        log.warning("New classes: %s.", some(new_classes))
    eval_data = EvalData(None, loaded.checkpoints)
    test = to_keep(stream, 0, keep) if keep else read_samples(stream, 0, "test")
    name, classes = manifest.names[-1], len(manifest.classes)
    earlier, (before,) = _rescore(loaded, eval_data, test), domain_scores(trainer, [test], classes)

    domain = replace(load_domain(stream, [0], trainer.settings, trainer.device), number=number)
    with progress_bar("Training", domain.steps) as advance:
        outcome = trainer.learn_domain(domain, advance)
    scores = domain_scores(trainer, chain(map(eval_data.kept, range(number)), [test]), classes)
    record = record_of(
        trainer,
        range(number, number + 1),
        outcome,
        accuracy=[each.score if each else None for each in scores],
        scores=scores,
        before=before,
        manifest=manifest,
        rescored=earlier,
    )

    results = summarise(loaded.run, records := [*loaded.records, record])
    standing = standing_of(manifest, records)
    standing.warn(trainer.settings.is_balanced)
    verdict = Update(
        **vars(results),
        gates=gates.check(results.score, standing),
        domain=name,
        new_classes=new_classes,
        saved=False,
    )
    if dry_run:
        return verdict
    checked = list(map(asdict, verdict.gates))
    if not verdict.passed:
        event = Event(
            event="rejected",
            domain=name,
            time=now(),
            gates=checked,
            version=number,
            acc=results.acc,
            mae=results.mae,
        )
        loaded.run.note(event, loaded.records)
        return verdict
    kept = as_attachment(number, test) | hashes_to_keep(raw, 0, number) if keep else {}
    loaded.run.save_checkpoint(trainer, record.model_copy(update={"gates": checked}), kept)
    loaded.run.save_results(asdict(results))
    return replace(verdict, saved=True)


def _rescore(loaded: LoadedRun, eval_data: EvalData, test: Samples) -> list[list[float | None]]:
    """Each checkpoint's accuracy on the kept samples and on the new domain. The last one ends up loaded.

    `train` scored whole test sets, and forgetting must not compare those with samples of them.
    """
    trainer, keep = loaded.trainer, loaded.trainer.settings.keep_test
    stale = [0 < keep < domain.test and not eval_data.updated for domain in loaded.manifest.domains]
    rows = []
    for checkpoint, known in zip(loaded.checkpoints, accuracies(loaded.records), strict=True):
        checkpoint.restore(trainer)
        row = [
            score(trainer.deployed, eval_data.kept(number)) if stale[number] or value is None else value
            for number, value in enumerate(known[: loaded.learned])
        ]
        rows.append([*row, score(trainer.deployed, test)])
    return rows
