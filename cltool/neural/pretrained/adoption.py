"""Examining a trained classifier: how it takes a stream's samples, and what its outputs mean."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from cltool.config.architecture import Architecture, Outputs, Reading, described
from cltool.config.networks import ModelSettings
from cltool.data.manifest import Inputs, Manifest
from cltool.data.names import Vocabulary, position_of, some, tidy
from cltool.errors import CltoolError, InputError, describe
from cltool.neural.featurizers.build import featurizer_for
from cltool.neural.featurizers.texts import prompt_of
from cltool.neural.networks.preprocess import preprocess_for
from cltool.neural.pretrained import hub
from cltool.neural.pretrained.adopted import Adopted, as_logits, require_finite
from cltool.neural.pretrained.base import digest_of
from cltool.neural.pretrained.checks import require_repeatable
from cltool.neural.pretrained.class_order import match_classes, require_right_order
from cltool.neural.pretrained.own_models import MODELS, OwnModel

log = logging.getLogger(__name__)

EXAMINED_SAMPLES, BATCH_SAMPLES = 256, 16
SIDE_WIDTH = 128
TEXT_TOLERANCE, IMAGE_TOLERANCE = 1e-3, 0.05
"""In a probability, against the library's own. Resized pixels may be rounded otherwise."""


def examine(
    name: str,
    settings: ModelSettings,
    manifest: Manifest,
    x: NDArray[Any],
    classes: Sequence[object] | None,
    y: NDArray[Any] | None = None,
) -> tuple[Architecture, Manifest]:
    """`x` and `y` are up to EXAMINED_SAMPLES, in random order.

    The manifest gains the model's other classes and categories, and its way to fit a photo.
    """
    inputs, own = manifest.inputs, MODELS.get(name.strip().lower())
    if manifest.target or manifest.tasks:
        raise InputError("adopt takes a classifier, and a stream of domains that share their classes.")
    plan, inputs = (
        _own(name.strip().lower(), own, inputs) if own else (_from_hub(name, settings, inputs), inputs)
    )
    model, samples = _loaded(described(settings, plan), inputs, x)
    require_repeatable(name, *(_outputs(model, samples[:BATCH_SAMPLES]) for _ in range(2)))
    if not own:
        _agree_with_library(model, samples[:BATCH_SAMPLES], x[:BATCH_SAMPLES])
    layer, are_probabilities, count = _last_layer(model, samples[:BATCH_SAMPLES])
    given = classes or (own.classes if own else hub.class_names(plan))
    names, order = match_classes(given, count, manifest.classes)
    if y is not None and not classes:  # which is the user's last word
        answers = [
            as_logits(_outputs(model, batch), are_probabilities) for batch in samples.split(BATCH_SAMPLES)
        ]
        require_right_order(names, order, torch.cat(answers).argmax(1).numpy(), y)
    width = count if layer is None else model.layer(layer).in_features
    outputs = Outputs(layer=layer, width=width, are_probabilities=are_probabilities, order=order)
    has_side = plan.columns is not None and (settings.adapter or not settings.frozen)
    found = {
        "outputs": outputs,
        "weights_sha256": digest_of(model.body),
        "side_width": SIDE_WIDTH if has_side else 0,
    }
    plan, inputs = model.plan.model_copy(update=found), _with_required_columns(inputs, model, samples[:2])
    if (origin := manifest.origin) and plan.pixels:
        decoding = origin.image_decoding.model_copy(update={"crop": 0 if plan.pixels.squeezes else 1})
        origin = origin.model_copy(update={"decoding": decoding})
    return plan, manifest.model_copy(update={"classes": names, "inputs": inputs, "origin": origin})


def _from_hub(name: str, settings: ModelSettings, inputs: Inputs) -> Architecture:
    if inputs.texts:
        plan = hub.text_model(name, settings.max_tokens)
        plan = plan.model_copy(update={"reading": Reading(token_types=plan.reading.token_types)})
    elif inputs.kind == "image":
        plan = hub.image_model(name)
    else:
        raise InputError(
            f"No model '{name}' is registered, and one from the hub needs text or images.\n"
            "Pass the --plugin FILE.py that registers it, or prepare the stream with --text."
        )
    if (problem := (plan.config or {}).get("problem_type")) not in (None, "single_label_classification"):
        raise InputError(
            f"{name} is made for {problem}. adopt takes a model that chooses one of its classes."
        )
    if plan.pixels and inputs.shape[0] < (side := max(plan.pixels.resized or plan.pixels.size)):
        log.warning(
            "%s is made for larger images. To give it those, prepare with stream.size=%d.", name, side
        )
    return plan


def _agree_with_library(model: Adopted, samples: Tensor, x: NDArray[Any]) -> None:
    """Give the model the side of padding on which its probabilities are those of the library's pipeline."""
    plan = model.plan
    if plan.tokens:
        raw: list[Any] = [prompt_of(model.settings) + text for text in x["texts"][:, 0]]
    else:
        raw = [Image.fromarray(pixels) for pixels in np.broadcast_to(x, (*x.shape[:3], 3))]
    try:
        expected = hub.own_probabilities(model, raw)
    except CltoolError:
        raise
    except Exception as error:
        raise InputError(f"transformers fails to run {plan.name}. {describe(error)}") from error
    for pads_left in (False, True) if plan.tokens else (False,):
        model.plan = plan.model_copy(
            update={"reading": plan.reading.model_copy(update={"pads_left": pads_left})}
        )
        found = as_logits(_outputs(model, samples)).softmax(1)[:, -expected.shape[1] :]
        if (difference := (found - expected).abs().max()) <= (
            TEXT_TOLERANCE if plan.tokens else IMAGE_TOLERANCE
        ):
            return
    raise InputError(
        f"cltool cannot prepare inputs as {plan.name} needs them: its probabilities would differ from "
        f"those of transformers' pipeline by {difference:.3f}.\n"
        "Choose another model, or register this one in a plugin, with its preprocessing."
    )


def _own(name: str, model: OwnModel, inputs: Inputs) -> tuple[Architecture, Inputs]:
    if inputs.texts:
        raise InputError(
            "A plugin's model takes numbers or images. For text, adopt a folder of transformers."
        )
    if not inputs.columns:
        return Architecture(name=name), inputs
    columns, codes = list(inputs.columns), {}
    names = [column.name for column in columns]
    of_file = [column.name for column in columns if not column.calendar]
    used = [position_of("column", column, names) for column in model.columns or of_file]
    listed = {position_of("column", column, names): values for column, values in model.categories.items()}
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
    if not model.columns and len(of_file) > 1:
        log.info("The model gets the columns in this order: %s.", some(of_file))
    return Architecture(name=name, columns=used, codes=codes), inputs.model_copy(update={"columns": columns})


@torch.no_grad()
def _with_required_columns(inputs: Inputs, model: Adopted, samples: Tensor) -> Inputs:
    """Mark the columns in which the model cannot take a NaN, so that such a row is named when it is read."""
    if not (inputs.columns and model.plan.columns):
        return inputs
    columns = list(inputs.columns)
    for number, place in enumerate(model.plan.columns):
        try:
            _outputs(model, samples.index_fill(1, torch.tensor(number), torch.nan))
        except InputError:
            columns[place] = columns[place].model_copy(update={"is_required": True})
    return inputs.model_copy(update={"columns": columns})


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
def _outputs(model: Adopted, x: Tensor) -> Tensor:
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
    return outputs


def _last_layer(model: Adopted, x: Tensor) -> tuple[str | None, bool, int]:
    """The linear layer that gives the outputs, if one does; whether those are probabilities; their number."""
    calls: list[tuple[str, Tensor]] = []

    def note(name: str, layer: nn.Module, inputs: object, output: Tensor) -> None:
        weight = f"{name}.weight"
        calls.append((model.published.get(weight, weight).removesuffix(".weight"), output.clone()))

    with ExitStack() as hooks:
        for name, layer in model.body.named_modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        outputs = _outputs(model, x)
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
