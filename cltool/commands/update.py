"""The `update` command: learn one more domain, when the earlier ones' data may be gone."""

import logging
from dataclasses import asdict, dataclass, replace
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cltool.errors import InputError
from cltool.evaluation.gates import Gated, Limits
from cltool.evaluation.scoring import score
from cltool.files import PARTIAL_PREFIX, Paths
from cltool.loading import load_plugins
from cltool.methods.parts.samples import Samples
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData, as_attachment, to_keep
from cltool.runs.features import encoded_stream
from cltool.runs.folder import Run
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.results import accuracies, summarise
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
class Update(Gated):
    """The results with the new domain, also where a missed gate kept it out of the run."""

    domain: str
    new_classes: list[str]
    saved: bool
    """False after a missed gate, and for data that the run had learned already."""


def update(
    run: str | Path,
    data: str | Path,
    *,
    name: str | None = None,
    min_acc: float | None = None,
    max_forgetting: float | None = None,
    device: str = "auto",
    plugin: Paths = (),
    **reading: Any,
) -> Update:
    """Add `data`, a table or a folder of class/file, to a finished run, unless that misses a gate.

    `reading` takes a table's encoding, decimal, missing, date_format, sheet, absent and skip_unlabelled.
    """
    gates, dialect = Limits(min_acc, max_forgetting), Dialect.read("stream", reading)
    load_plugins(plugin)
    folder = Run(Path(run))
    folder.info()  # before a lock is left in a folder that is no run
    with (
        using_device(device) as where,
        folder.writing(),
        TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=folder.path) as scratch,
    ):
        loaded = LoadedRun(run, where)
        _require_updatable(loaded)
        gates.require_scores(loaded.trainer.settings.keep_test > 0)
        old, path = loaded.manifest, Path(scratch, "domain.h5")
        name = tidy(name or "") or _free_name(Path(data), old)
        with reader_for(old).read_domain(Path(data), old, name, dialect, known_rows(loaded)) as domain_data:
            save_stream(path, domain_data, {})
        with open_stream(path) as stream:
            (domain,) = stream.manifest.domains
            if same := next((each for each in old.domains if each.content == domain.content), None):
                return _unchanged(loaded, same.name, gates)
            if domain.name in old.names:
                raise InputError(f"{run} has a domain '{domain.name}' of other data. Choose another --name.")
            manifest = stream.manifest.model_copy(update={"domains": [*old.domains, domain]})
            with encoded_stream(stream, loaded.trainer.frozen, Path(scratch)) as learnable:
                return _learn(loaded, learnable, stream, manifest, gates)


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
    if loaded.learned < len(manifest.domains):
        raise InputError(
            f"{path} has learned {loaded.learned} of its {len(manifest.domains)} domains.\n"
            "Repeat its train command first."
        )
    limits.require_at_most(limits.DOMAINS, loaded.learned + 1, "domains", "Start a new run.")


def _free_name(data: Path, manifest: Manifest) -> str:
    """A pipeline may deliver every month's data under one file name."""
    names = chain([stem(data)], (f"{stem(data)} ({number})" for number in count(2)))
    return next(name for name in names if name not in manifest.names)


def _unchanged(loaded: LoadedRun, domain: str, gates: Limits) -> Update:
    log.warning("%s has learned this very data already, as '%s'.", loaded.run.path, domain)
    results = summarise(loaded.run, loaded.records)
    loaded.run.save_results(asdict(results))  # a kill may have come between a checkpoint and this
    return Update(**vars(results), gates=gates.check(results), domain=domain, new_classes=[], saved=False)


def _learn(loaded: LoadedRun, stream: Stream, raw: Stream, manifest: Manifest, gates: Limits) -> Update:
    trainer, number, keep = loaded.trainer, loaded.learned, loaded.trainer.settings.keep_test
    if new_classes := manifest.classes[len(loaded.manifest.classes) :]:
        log.warning("New classes: %s.", some(new_classes))
    eval_data = EvalData(None, loaded.checkpoints)
    test = to_keep(stream, 0, keep) if keep else read_samples(stream, 0, "test")
    rescored = _rescore(loaded, eval_data, test)

    domain = replace(load_domain(stream, [0], trainer.settings, trainer.device), number=number)
    with progress_bar("Training", domain.steps) as advance:
        outcome = trainer.learn_domain(domain, advance)
    scores = [score(trainer.deployed, each) for each in chain(map(eval_data.kept, range(number)), [test])]
    record = record_of(
        trainer, range(number, number + 1), outcome, accuracy=scores, manifest=manifest, rescored=rescored
    )

    results = summarise(loaded.run, [*loaded.records, record])
    verdicts = gates.check(results)
    if saved := all(gate.passed for gate in verdicts):
        kept = as_attachment(number, test) | hashes_to_keep(raw, 0, number) if keep else {}
        loaded.run.save_checkpoint(trainer, record, kept)
        loaded.run.save_results(asdict(results))
    return Update(
        **vars(results), gates=verdicts, domain=manifest.names[-1], new_classes=new_classes, saved=saved
    )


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
            for number, value in enumerate(known)
        ]
        rows.append([*row, score(trainer.deployed, test)])
    return rows
