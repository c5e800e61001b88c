"""The `adopt` command turns an already trained classifier into a run, so that it can be updated."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.commands.train import check_data_options, preset_for
from cltool.config.networks import ADOPTED
from cltool.config.registry import find_method
from cltool.continual.columns import with_domains
from cltool.data.alignment import with_basic_calendar, without_categories
from cltool.data.own.frame import Sources
from cltool.data.reader import Stream
from cltool.errors import InputError
from cltool.evaluation.results import Results
from cltool.files import Paths, drafts
from cltool.learners.registry import require_suited
from cltool.loading import load_plugins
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
    """Turn a neural classifier that is already trained into a run, so that `update` can continue it.

    No weight changes. The data, a sample of what the classifier was trained on, counts as learned: the method
    keeps what it needs of it to prevent forgetting in later updates.

    Parameters
    ----------
    method : str
        The continual learning method that later updates will use, such as "udil-plus". `list_methods` names
        them.
    preset : str or Path, optional
        The name of a preset (a set of default settings), or a TOML file. By default it follows from the kind
        of data.
    model : str
        The classifier: a name on the Hugging Face Hub, a local folder, or a name given to
        `cltool.plugin.register_model`.
    out : str or Path
        The folder of the new run.
    stream : str or Path, optional
        A stream file with a sample of the old data, as `prepare` writes it.
    source : str, Path, DataFrame or a list of them, optional
        A sample of the old data as tables or image folders, instead of `stream`.
    weights : str or Path, optional
        A file with the classifier's `state_dict`, if `model` does not include its weights.
    classes : list, optional
        The class of each of the classifier's outputs, in order and spelt as in the data. It is needed if the
        classifier's own names differ.
    seed : int, default 0
        The seed for the choice of replay samples and for later updates.
    device : str, default "auto"
        Where a neural network computes: "cpu", "cuda" or "cuda:N". "auto" takes a GPU if one is usable.
    settings : dict, optional
        Settings that override the preset's, such as ``{"memory.size": 500}``. `list_settings` describes them.
    plugin : str, Path or a list of them, optional
        Python files to import first. A run whose method or encoder came from a plugin needs that file again.
    force : bool, default False
        Replace a run that is already in `out`.

    Returns
    -------
    Results
        The classifier's scores on the test split of the data.

    Examples
    --------
    >>> import pandas as pd
    >>> import torch
    >>> import cltool
    >>> from cltool.plugin import register_model
    >>> @register_model("scales", columns=["kg"], classes=["no", "yes"])
    ... def scales():
    ...     return torch.nn.Sequential(torch.nn.Linear(1, 2))
    >>> trained = {"0.weight": torch.tensor([[-1.0], [1.0]]), "0.bias": torch.tensor([5.0, -5.0])}
    >>> torch.save(trained, "scales.pt")
    >>> old = pd.DataFrame({"kg": [1, 2, 8, 9] * 50, "heavy": ["no", "no", "yes", "yes"] * 50})
    >>> stream = cltool.prepare("table", source=old, label="heavy", out="old.h5")
    >>> cltool.adopt("er", stream="old.h5", model="scales", weights="scales.pt", out="model").acc
    100.0
    """
    # These import torch, which takes seconds and which `help(cltool)` does not need.
    from cltool.neural.pretrained.adoption import EXAMINED_SAMPLES, examine
    from cltool.neural.training.device import seeded, using_device

    load_plugins(plugin)
    model_settings = {"model.encoder": ADOPTED} | ({"model.weights": str(weights)} if weights else {})
    chosen = preset_for(preset, stream, source, settings).for_adopted()
    request = MethodChoice(
        method, chosen, dotted(settings or {}) | model_settings, stream is None
    ).request_to_adopt()
    entry = find_method(request.method)
    check_data_options(stream, source, settings)
    run = Run(Path(out))
    run.require_usable_path()
    if run.exists() and not force:
        request = request.for_run(run, seed)
    with using_device(device) as where, request.open_stream(stream, source, for_run=run) as data:
        require_suited(entry, request.settings, data.manifest)
        blank = with_basic_calendar(without_categories(data.manifest.inputs))
        inputs = with_domains(blank, data, range(len(data.manifest.to_learn)))
        with seeded(where, seed, "examine"):
            x, y = _training_sample(data, EXAMINED_SAMPLES)
            architecture, manifest = examine(
                model, request.settings.model, data.manifest, inputs, x, classes, y
            )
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
    """Build the new run in a hidden folder, and replace the old run only once the new one is complete."""
    with run.writing(), drafts(run.path) as folder:
        new = Run(folder / "run")
        run_training(new, info, data, device)
        run.start_as(new)
        return save_results(run)


def _require_same_model(run: Run, info: RunInfo) -> None:
    """Refuse to continue a run that adopted other weights, or the same weights with other classes."""
    stored = run.info.architecture
    wanted = info.architecture
    assert wanted
    if not stored or (stored.weights_sha256, stored.outputs) != (wanted.weights_sha256, wanted.outputs):
        raise InputError(f"{run.path} holds another model, or this one with other classes.\n{START_AGAIN}")


def _training_sample(data: Stream, size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Draw up to `size` training samples and their labels evenly from all domains, in random order."""
    random = np.random.default_rng(0)
    domains = data.manifest.to_learn
    count = ceil(size / len(domains))
    samples = [
        data.read(number, "train", np.sort(random.permutation(domain.train)[:count]))
        for number, domain in enumerate(domains)
    ]
    x, y = map(np.concatenate, zip(*samples, strict=True))
    rows = random.permutation(len(y))[:size]
    return x[rows], y[rows]
