"""The `update` command: learn one more domain, when the earlier ones' data may be gone."""

import logging
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cltool.errors import InputError
from cltool.evaluation.gates import Gated, Limits
from cltool.evaluation.results import Results
from cltool.evaluation.scoring import class_scores, score
from cltool.files import PARTIAL_PREFIX, Paths
from cltool.loading import load_plugins
from cltool.methods.parts.samples import Samples
from cltool.named_numbers import Numbers
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData, as_attachment, to_keep
from cltool.runs.events import Event, now
from cltool.runs.features import encoded_stream
from cltool.runs.folder import Run
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.rescoring import rescored
from cltool.runs.results import accuracies, save_results, standing_of, summarise
from cltool.runs.row_hashes import hashes_to_keep, known_rows
from cltool.runs.training import record_of
from cltool.streams import limits
from cltool.streams.manifest import Manifest
from cltool.streams.names import some, tidy
from cltool.streams.reader import Stream, open_stream
from cltool.streams.settings import Dialect
from cltool.streams.user.new_data import reader_for
from cltool.streams.user.paths import stem
from cltool.streams.writer import save_stream
from cltool.training.data import load_domain, read_samples
from cltool.training.device import using_device

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Update(Gated, Results):
    """The results with the new domain, also where a missed gate kept it out of the run."""

    domain: str
    new_classes: list[str]
    saved: bool
    """False after a missed gate, in a dry run, and for data that the run had learned already."""


def update(
    run: str | Path,
    data: str | Path,
    *,
    name: str | None = None,
    min_acc: float | None = None,
    max_forgetting: float | None = None,
    at_least: Numbers = (),
    at_most: Numbers = (),
    dry_run: bool = False,
    device: str = "auto",
    plugin: Paths = (),
    **reading: Any,
) -> Update:
    """Add `data`, a table or a folder of class/file, to a finished run, unless that misses a gate.

    Gates are in percent: at_least={"new.acc": 80}. A `dry_run` gives their verdict and saves nothing.
    `reading` takes a table's encoding, decimal, missing, date_format, sheet, absent and skip_unlabelled.
    """
    gates, dialect = Limits(min_acc, max_forgetting, at_least, at_most), Dialect.read("stream", reading)
    load_plugins(plugin)
    folder = Run(Path(run))
    folder.info()  # before a lock is left in a folder that is no run
    with (
        using_device(device) as where,
        nullcontext() if dry_run else folder.writing(),
        TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=None if dry_run else folder.path) as scratch,
    ):
        loaded = LoadedRun(run, where)
        _require_updatable(loaded)
        gates.require_scores(loaded.trainer.settings.keep_test > 0)
        old = loaded.manifest.model_copy(update={"domains": loaded.manifest.domains[: loaded.learned]})
        path, known = Path(scratch, "domain.h5"), known_rows(old, loaded.checkpoints)
        name = tidy(name or "") or _free_name(Path(data), old)
        with reader_for(old).read_domain(Path(data), old, name, dialect, known) as domain_data:
            save_stream(path, domain_data, {})
        with open_stream(path) as stream:
            (domain,) = stream.manifest.domains
            gates.require_classes(stream.manifest.classes)
            if same := next((each for each in old.domains if each.content == domain.content), None):
                return _unchanged(loaded, same.name, gates, dry_run)
            if domain.name in old.names:
                raise InputError(f"{run} has a domain '{domain.name}' of other data. Choose another --name.")
            manifest = stream.manifest.model_copy(update={"domains": [*old.domains, domain]})
            with encoded_stream(stream, loaded.trainer.frozen, Path(scratch)) as learnable:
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


def _free_name(data: Path, manifest: Manifest) -> str:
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
    verdicts = gates.check(results.acc, standing_of(loaded.manifest, records))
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
    earlier, before = _rescore(loaded, eval_data, test), class_scores(trainer, test, classes)

    domain = replace(load_domain(stream, [0], trainer.settings, trainer.device), number=number)
    with progress_bar("Training", domain.steps) as advance:
        outcome = trainer.learn_domain(domain, advance)
    scores = [
        class_scores(trainer, each, classes) for each in chain(map(eval_data.kept, range(number)), [test])
    ]
    record = record_of(
        trainer,
        range(number, number + 1),
        outcome,
        accuracy=[each.acc if each else None for each in scores],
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
        gates=gates.check(results.acc, standing),
        domain=name,
        new_classes=new_classes,
        saved=False,
    )
    if dry_run:
        return verdict
    checked = list(map(asdict, verdict.gates))
    if not verdict.passed:
        event = Event(
            event="rejected", domain=name, time=now(), gates=checked, version=number, acc=results.acc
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
