"""The `update` command: learn one more domain, when the earlier ones' data may be gone."""

import logging
from dataclasses import asdict, dataclass, replace
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cltool.commands.train import record_of
from cltool.errors import InputError
from cltool.evaluation.gates import Gated, Limits
from cltool.files import DRAFT_PREFIX, Paths
from cltool.loading import load_plugins
from cltool.progress import progress_bar
from cltool.runs.eval_data import Evidence, as_attachment, to_keep
from cltool.runs.folder import Run
from cltool.runs.loaded_run import Trained
from cltool.runs.results import accuracies, summarise
from cltool.streams import limits
from cltool.streams.manifest import Manifest
from cltool.streams.names import some, tidy
from cltool.streams.reader import Stream, open_stream
from cltool.streams.settings import Dialect
from cltool.streams.user import new_data
from cltool.streams.user.paths import stem
from cltool.streams.writer import write_stream
from cltool.training.data import Labelled, accuracy, load_domain, load_held_out, read_part
from cltool.training.device import using_device
from cltool.training.features import as_learned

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

    `reading` takes a table's encoding, decimal, missing, date_format and sheet.
    """
    gates, dialect = Limits(min_acc, max_forgetting), Dialect.read("stream", reading)
    load_plugins(plugin)
    folder = Run(Path(run))
    folder.info()  # before a lock is left in a folder that is no run
    with (
        using_device(device) as where,
        folder.writing(),
        TemporaryDirectory(prefix=DRAFT_PREFIX, dir=folder.path) as scratch,
    ):
        trained = Trained(run, where)
        _require_updatable(trained)
        gates.require_scores(trained.learner.settings.keep_test > 0)
        old, path = trained.manifest, Path(scratch, "domain.h5")
        name = tidy(name or "") or _free_name(Path(data), old)
        with new_data.labelled(Path(data), old, name, dialect) as draft:
            write_stream(path, draft, {})
        with open_stream(path) as stream:
            (domain,) = stream.manifest.domains
            if twin := next((each for each in old.domains if each.content == domain.content), None):
                return _unchanged(trained, twin.name, gates)
            if domain.name in old.names:
                raise InputError(f"{run} has a domain '{domain.name}' of other data. Choose another --name.")
            manifest = stream.manifest.model_copy(update={"domains": [*old.domains, domain]})
            with as_learned(stream, trained.learner.frozen, Path(scratch)) as learnable:
                return _learn(trained, learnable, manifest, gates)


def _require_updatable(trained: Trained) -> None:
    path, manifest = trained.run.path, trained.manifest
    if not manifest.origin:
        raise InputError(
            f"{path} learned a benchmark. update continues runs on `prepare table` or `prepare images`."
        )
    if trained.learner.method.pools_domains:
        raise InputError(
            f"{trained.info.method} needs all domains at once. Prepare them together and train again."
        )
    if trained.learned < len(manifest.domains):
        raise InputError(
            f"{path} has learned {trained.learned} of its {len(manifest.domains)} domains.\n"
            "Repeat its train command first."
        )
    limits.require_at_most(limits.DOMAINS, trained.learned + 1, "domains", "Start a new run.")


def _free_name(data: Path, manifest: Manifest) -> str:
    """A pipeline may deliver every month's data under one file name."""
    names = chain([stem(data)], (f"{stem(data)} ({number})" for number in count(2)))
    return next(name for name in names if name not in manifest.names)


def _unchanged(trained: Trained, domain: str, gates: Limits) -> Update:
    log.warning("%s has learned this very data already, as '%s'.", trained.run.path, domain)
    results = summarise(trained.run, trained.records)
    trained.run.save_results(asdict(results))  # a kill may have come between a checkpoint and this
    return Update(**vars(results), gates=gates.check(results), domain=domain, new_classes=[], saved=False)


def _learn(trained: Trained, stream: Stream, manifest: Manifest, gates: Limits) -> Update:
    learner, number, keep = trained.learner, trained.learned, trained.learner.settings.keep_test
    if new_classes := manifest.classes[len(trained.manifest.classes) :]:
        log.warning("New classes: %s.", some(new_classes))
    evidence = Evidence(None, trained.checkpoints)
    test = to_keep(stream, 0, keep) if keep else read_part(stream, 0, "test")
    rescored = _rescore(trained, evidence, test)

    learner.add_classes(len(manifest.classes))
    domain = replace(load_domain(stream, [0], learner.settings, learner.device), number=number)
    with progress_bar("Training", domain.steps) as advance:
        lesson = learner.learn(domain, advance, load_held_out(stream, [0], learner.settings, learner.device))
    scores = [accuracy(learner.deployed, each) for each in chain(map(evidence.kept, range(number)), [test])]
    record = record_of(
        learner, range(number, number + 1), lesson, accuracy=scores, manifest=manifest, rescored=rescored
    )

    results = summarise(trained.run, [*trained.records, record])
    verdicts = gates.check(results)
    if saved := all(gate.passed for gate in verdicts):
        trained.run.save_checkpoint(learner, record, as_attachment(number, test) if keep else {})
        trained.run.save_results(asdict(results))
    return Update(
        **vars(results), gates=verdicts, domain=manifest.names[-1], new_classes=new_classes, saved=saved
    )


def _rescore(trained: Trained, evidence: Evidence, test: Labelled) -> list[list[float | None]]:
    """Each checkpoint's accuracy on the kept samples and on the new domain. The last one ends up loaded.

    `train` scored whole test sets, and forgetting must not compare those with samples of them.
    """
    learner, keep = trained.learner, trained.learner.settings.keep_test
    stale = [0 < keep < domain.test and not evidence.updated for domain in trained.manifest.domains]
    rows = []
    for checkpoint, known in zip(trained.checkpoints, accuracies(trained.records), strict=True):
        checkpoint.restore(learner)
        row = [
            accuracy(learner.deployed, evidence.kept(number)) if stale[number] or score is None else score
            for number, score in enumerate(known)
        ]
        rows.append([*row, accuracy(learner.deployed, test)])
    return rows
