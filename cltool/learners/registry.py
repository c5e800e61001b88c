"""From a method's name to its learner, and every refusal that follows from what a learner declares."""

from collections.abc import Iterable, Sequence
from pkgutil import resolve_name
from typing import Any

from cltool.config.registry import METHODS, MethodEntry, find_method
from cltool.config.settings import RunSettings
from cltool.data.manifest import DomainInfo, Manifest
from cltool.data.names import some
from cltool.errors import Unsuited
from cltool.learners.base import Abilities, BaseLearner, Setup

AUTO = "auto"
REMNANT = 0.05
"""Of all rows, as where a table ends on the first day of a month."""
NETWORK_SETTINGS = ("memory.", "model.", "train.")
OF_ANY_LEARNER = (
    *(
        f"train.{name}"
        for name in (
            "aim",
            "class_weights",
            "keep_rows",
            "keep_test",
            "learn_held_out",
            "rollback_depth",
            "scoring",
            "validation",
        )
    ),
    *(
        f"model.{name}"
        for name in ("encoder", "weights", "prompt", "pooling", "max_tokens", "resolution", "image_size")
    ),
)


def new_learner(setup: Setup) -> BaseLearner:
    """One that is not a network gets a frozen encoder for text or images."""
    entry, model, inputs = find_method(setup.method), setup.settings.model, setup.manifest.inputs
    require_suited(entry, setup.settings, setup.manifest)
    if is_network(entry):
        return _neural("NetworkLearner")(setup)
    learner: BaseLearner = entry.load()(setup)
    if inputs.texts or model.on_features:
        learner.featurizer = _neural("frozen_featurizer")(setup)
    return learner


def is_network(entry: MethodEntry) -> bool:
    """Such a method is a loss and some state, and the one trainer learns with it."""
    return not issubclass(entry.load(), BaseLearner)


def abilities_of(entry: MethodEntry) -> Abilities:
    return _neural("abilities_of")(entry.load()) if is_network(entry) else entry.load().abilities


def require_suited(entry: MethodEntry, settings: RunSettings, manifest: Manifest) -> None:
    if reason := refusal(entry, settings, manifest):
        others = (
            [other.name for other in METHODS if not refusal(other, settings, manifest)]
            if is_network(entry) or settings.train.keep_rows
            else [AUTO]
        )
        raise Unsuited(f"{entry.name} {reason}. Choose from: {', '.join(others)}.")


def refusal(entry: MethodEntry, settings: RunSettings, manifest: Manifest) -> str | None:
    """Why the method cannot learn this stream with this model, if it cannot."""
    able, model, inputs = abilities_of(entry), settings.model, manifest.inputs
    target = "representations" if model.objective else "numbers" if manifest.target else "classes"
    kind = inputs.kind
    if model.on_features:
        kind = "table" if inputs.columns else "features"
    elif inputs.texts and model.is_trained:
        kind = "tokens"
    if target not in able.targets:
        return f"learns {' or '.join(able.targets)}, not {target}"
    if model.is_adopted and not able.adopts:
        return "must learn from the start, and cannot adopt"
    if kind not in able.inputs:
        return "takes images and text only as the features of a frozen pretrained encoder"
    if manifest.tasks and not able.tasks:
        return "needs domains that share their classes, and this is a stream of tasks"
    if manifest.has_weights and not able.weighs_rows:
        return "counts all rows alike, and this stream has a column of weights"
    if settings.train.keep_rows and not able.keeps_rows:
        return "cannot learn from kept rows, which --keep-rows asks for"
    if settings.train.keep_rows and not manifest.origin:
        return "keeps the rows only of your own table or images, and a benchmark's are in its stream"
    if able.most_classes and len(manifest.classes) > able.most_classes:
        return f"takes at most {able.most_classes:,} classes, and there are {len(manifest.classes):,}"
    return None


def require_remembered(entry: MethodEntry, settings: RunSettings, domains: Sequence[DomainInfo]) -> None:
    """Refuse domains that are too small for the method to remember, unless they are a mere remnant."""
    fewest = 0 if settings.train.keep_rows else abilities_of(entry).fewest_rows
    rows = {domain.name: domain.train + domain.test for domain in domains}
    small = [name for name, count in rows.items() if count < fewest]
    if sum(rows[name] for name in small) > REMNANT * sum(rows.values()):
        raise Unsuited(
            f"{entry.name} keeps no rows, and would forget a domain of fewer than {fewest}: {some(small)}.\n"
            "Gather more rows into each domain, as with a longer --every, train with --keep-rows, "
            "or take the method ranpac."
        )


def require_effect(entry: MethodEntry, keys: Iterable[str]) -> None:
    """Refuse a given setting that only a network has, if the method is none."""
    for key in keys:
        if key.startswith(NETWORK_SETTINGS) and key not in OF_ANY_LEARNER and not is_network(entry):
            raise Unsuited(f"{key} has no effect on {entry.name}, which trains no network. Leave it out.")


def _neural(name: str) -> Any:
    """Loaded by name, so that torch is imported only for those who need it."""
    return resolve_name(f"cltool.neural.learner:{name}")
