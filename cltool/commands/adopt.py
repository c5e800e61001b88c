"""The `adopt` command: make a run of a classifier that is trained already."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.commands.train import check_data_options, preset_for
from cltool.config.networks import ADOPTED
from cltool.config.registry import find_method
from cltool.data.alignment import aligned, with_basic_calendar
from cltool.data.own.frame import Sources
from cltool.data.reader import Stream
from cltool.errors import InputError
from cltool.evaluation.results import Results
from cltool.files import Paths, drafts
from cltool.learners.registry import require_suited
from cltool.loading import load_plugins
from cltool.neural.pretrained.adoption import EXAMINED_SAMPLES, examine
from cltool.neural.training.device import seeded, using_device
from cltool.runs.auto import MethodChoice
from cltool.runs.results import RunScores, save_results
from cltool.runs.training import run_training
from cltool.schema import dotted
from cltool.storage.records import RunInfo
from cltool.storage.run import START_AGAIN, Run


def adopt(
    method: str,
    preset: str | Path | None = None,
    *,
    model: str,
    out: str | Path,
    stream: str | Path | None = None,
    source: Sources = (),
    weights: str | Path | None = None,
    classes: Sequence[object] | None = None,
    seed: int = 0,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    plugin: Paths = (),
    force: bool = False,
) -> Results:
    """Take the stream, a sample of the old data, as learned by `model`. No weight changes.

    `model` is on the Hugging Face hub, in a folder, or registered by a plugin. `classes` names its outputs in
    order, where its own names are not the data's.
    """
    load_plugins(plugin)
    own = {"model.encoder": ADOPTED} | ({"model.weights": str(weights)} if weights else {})
    chosen = preset_for(preset, stream, source, settings).for_adopted()
    request = MethodChoice(method, chosen, dotted(settings or {}) | own, stream is None).request_to_adopt()
    entry = find_method(request.method)
    check_data_options(stream, source, settings)
    (run := Run(Path(out))).require_place()
    if run.exists() and not force:
        request = request.for_run(run, seed)
    with using_device(device) as where, request.open_stream(stream, source, for_run=run) as data:
        require_suited(entry, request.settings, data.manifest)
        manifest = data.manifest.model_copy(update={"inputs": with_basic_calendar(data.manifest.inputs)})
        with seeded(where, seed, "examine"):
            x, y = _examined(data)
            x = aligned(x, data.manifest.inputs, manifest.inputs)
            architecture, manifest = examine(model, request.settings.model, manifest, x, classes, y)
        info = request.info(seed, data).model_copy(
            update={"architecture": architecture, "manifest": manifest}
        )
        if run.exists() and not force:
            _require_same_model(run, info)
        is_replacing = force and run.exists()
        results = _replace(run, info, data, device) if is_replacing else run_training(run, info, data, device)
    RunScores(run).warn()
    return results


def _replace(run: Run, info: RunInfo, data: Stream, device: str) -> Results:
    """Make the new run in a hidden folder, so that the old one stays until the new one is whole."""
    with run.writing(), drafts(run.path) as folder:
        new = Run(folder / "run")
        run_training(new, info, data, device)
        run.start_as(new)
        return save_results(run)


def _require_same_model(run: Run, info: RunInfo) -> None:
    stored, wanted = run.info.architecture, info.architecture
    assert wanted
    if not stored or (stored.weights_sha256, stored.outputs) != (wanted.weights_sha256, wanted.outputs):
        raise InputError(f"{run.path} holds another model, or this one with other classes.\n{START_AGAIN}")


def _examined(data: Stream) -> tuple[NDArray[Any], NDArray[Any]]:
    """Training samples and their labels from every domain, in random order."""
    random, domains = np.random.default_rng(0), data.manifest.to_learn
    count = -(-EXAMINED_SAMPLES // len(domains))
    parts = [
        data.read(number, "train", np.sort(random.permutation(domain.train)[:count]))
        for number, domain in enumerate(domains)
    ]
    x, y = map(np.concatenate, zip(*parts, strict=True))
    rows = random.permutation(len(y))[:EXAMINED_SAMPLES]
    return x[rows], y[rows]
