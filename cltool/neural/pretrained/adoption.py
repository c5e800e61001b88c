"""Examining a trained classifier: how it takes a stream's samples, and what its outputs mean."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cltool.config.architecture import Architecture, Outputs, described
from cltool.config.networks import ModelSettings
from cltool.data.manifest import Inputs, Manifest
from cltool.data.names import Vocabulary, loose, position_of, some, tidy
from cltool.errors import CltoolError, InputError, describe
from cltool.neural.featurizers.build import featurizer_for
from cltool.neural.networks.preprocess import preprocess_for
from cltool.neural.pretrained import hub
from cltool.neural.pretrained.adopted import Adopted, as_logits, require_finite
from cltool.neural.pretrained.base import digest_of
from cltool.neural.pretrained.own_models import MODELS, OwnModel

log = logging.getLogger(__name__)


def examine(
    name: str, settings: ModelSettings, manifest: Manifest, x: NDArray[Any], classes: Sequence[object] | None
) -> tuple[Architecture, Manifest]:
    """`x` holds a few samples. The manifest gains the model's other classes and categories."""
    inputs = manifest.inputs
    if manifest.target or manifest.tasks:
        raise InputError("adopt takes a classifier, and a stream of domains that share their classes.")
    if own := MODELS.get(name.strip().lower()):
        plan, inputs = _own(name.strip().lower(), own, inputs)
        classes = classes or own.classes
    else:
        plan = _from_hub(name, settings, inputs)
        classes = classes or hub.class_names(plan)
    model, samples = _loaded(described(settings, plan), inputs, x)
    layer, are_probabilities, count = _last_layer(model, samples)
    names, order = _matched(classes, count, manifest.classes)
    width = count if layer is None else model.body.get_submodule(layer).in_features
    outputs = Outputs(layer=layer, width=width, are_probabilities=are_probabilities, order=order)
    return plan.model_copy(
        update={"outputs": outputs, "weights_sha256": digest_of(model.body)}
    ), manifest.model_copy(update={"classes": names, "inputs": inputs})


def _from_hub(name: str, settings: ModelSettings, inputs: Inputs) -> Architecture:
    if inputs.texts:
        return hub.text_model(name, settings.max_tokens)
    if inputs.kind != "image":
        raise InputError(
            f"No model '{name}' is registered, and one from the hub needs text or images.\n"
            "Pass the --plugin FILE.py that registers it, or prepare the stream with --text."
        )
    plan = hub.image_model(name)
    assert plan.pixels
    if inputs.shape[0] < (side := round(plan.pixels.size[0] / (1 - 2 * plan.pixels.margin))):
        log.warning(
            "%s is made for larger images. To give it those, prepare with stream.size=%d.", name, side
        )
    return plan


def _own(name: str, model: OwnModel, inputs: Inputs) -> tuple[Architecture, Inputs]:
    if inputs.texts:
        raise InputError(
            "A plugin's model takes numbers or images. For text, adopt a folder of transformers."
        )
    if not inputs.columns:
        return Architecture(name=name), inputs
    columns, codes = list(inputs.columns), {}
    names = [column.name for column in columns]
    used = [position_of("column", each, names) for each in model.columns or names]
    listed = {position_of("column", each, names): values for each, values in model.categories.items()}
    for place in used:
        if (known := columns[place].categories) is None and place in listed:
            raise InputError(
                f"The model takes '{names[place]}' as a category. Prepare it with --categorical."
            )
        if known is not None and place not in listed:
            raise InputError(
                f"'{names[place]}' holds categories, and only you know the model's codes for them.\n"
                f"List them in order: register_model(..., categories={{{names[place]!r}: [...]}})."
            )
        if known is not None:
            vocabulary = Vocabulary(known)
            own = {vocabulary.code(tidy(str(value))): code for code, value in enumerate(listed[place])}
            codes[place] = [own.get(code) for code in range(len(vocabulary.names))]
            columns[place] = columns[place].model_copy(update={"categories": vocabulary.names})
    if not model.columns and len(names) > 1:
        log.info("The model gets the columns in this order: %s.", some(names))
    return Architecture(name=name, columns=used, codes=codes), inputs.model_copy(update={"columns": columns})


def _loaded(settings: ModelSettings, inputs: Inputs, x: NDArray[Any]) -> tuple[Adopted, Tensor]:
    """The model, and the samples as it takes them."""
    if featurizer := featurizer_for(settings, inputs, torch.device("cpu")):
        featurizer.fetch()
    preprocess = preprocess_for(settings, featurizer.outputs if featurizer else inputs)
    samples = preprocess(featurizer(x) if featurizer else torch.from_numpy(x))
    if featurizer:
        samples = samples[:, : int((samples >= 0).sum(1).max())]
    models = []
    for seed in (0,) if settings.weights or featurizer else (0, 1):
        torch.default_generator.manual_seed(seed)
        models.append(Adopted(preprocess.shape, settings).eval())
        models[-1].fetch()
    if not all(map(torch.equal, models[0].parameters(), models[-1].parameters())):
        raise InputError(
            f"The model '{models[0].name}' has random weights. Name its trained ones with --weights."
        )
    return models[0], samples


@torch.no_grad()
def _last_layer(model: Adopted, x: Tensor) -> tuple[str | None, bool, int]:
    """The linear layer that gives the outputs, if one does; whether those are probabilities; their number."""
    calls: list[tuple[str, Tensor]] = []
    for name, layer in model.body.named_modules():
        if isinstance(layer, nn.Linear):
            layer.register_forward_hook(lambda _, __, output, name=name: calls.append((name, output.clone())))
    try:
        outputs = model.original(x)
    except CltoolError:
        raise
    except Exception as error:
        raise InputError(
            f"The model fails on a batch of the shape {list(x.shape)}. {describe(error)}"
        ) from error
    if not isinstance(outputs, Tensor) or outputs.shape[:1] != x.shape[:1] or outputs.dim() > 2:
        raise InputError(
            "The model must return one tensor, with a row of logits or probabilities for each sample."
        )
    require_finite(outputs)
    total = as_logits(outputs, True).exp().sum(1)
    are_probabilities = bool(
        (outputs >= 0).all() and (outputs <= 1).all() and ((total - 1).abs() < 1e-4).all()
    )
    count = as_logits(outputs).shape[1]
    for name, last in calls[-1:]:
        if last.dim() == 2 and last.numel() == outputs.numel():
            own = as_logits(last).log_softmax(1)
            if torch.allclose(as_logits(outputs).log_softmax(1), own, atol=1e-5):
                return name, False, count
            if are_probabilities and torch.allclose(as_logits(outputs, True).exp(), own.exp(), atol=1e-6):
                return name, True, count
    return None, are_probabilities, count


def _matched(given: Sequence[object] | None, count: int, labels: list[str]) -> tuple[list[str], list[int]]:
    """The run's classes, which are `labels` and then the model's others, and each one's output."""
    remedy = "Name its outputs in order, as the data spells them: --classes A,B."
    numbers = list(map(str, range(count)))
    names = [tidy(str(each)) for each in given] if given else numbers
    if len(names) != count:
        raise InputError(f"The model tells {count} classes apart, and {len(names)} are named. {remedy}")
    are_numbers = set(map(loose, labels)) <= set(numbers)
    if are_numbers and not set(map(loose, labels)) & set(map(loose, names)):
        log.info("The labels are taken as the positions of the model's outputs %s.", some(names))
        names = numbers
    names = [name if name not in names[:n] else f"{name} ({n})" for n, name in enumerate(names)]
    vocabulary = Vocabulary(labels)
    outputs = {vocabulary.code(name): output for output, name in enumerate(names)}
    if strangers := [label for code, label in enumerate(labels) if code not in outputs]:
        known = f"Its classes are {some(names)}." if given else "It does not name its classes."
        raise InputError(f"The model has no output for the label {some(strangers)}. {known}\n{remedy}")
    if len(outputs) < count:
        raise InputError(f"Two of the model's classes {some(names)} are spelt alike. {remedy}")
    return vocabulary.names, [outputs[code] for code in range(count)]
