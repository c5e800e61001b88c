"""Examine a trained classifier for `cltool adopt`: how it takes a stream's samples, and what it returns."""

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

from cltool.config.architecture import Architecture, Outputs, TextProcessing, described
from cltool.config.networks import ModelSettings
from cltool.data.alignment import aligned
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
from cltool.neural.pretrained.own_models import MODELS, RegisteredModel

log = logging.getLogger(__name__)

EXAMINED_SAMPLES = 256
"""A classifier is examined on at most this many samples. The number was chosen by judgement."""
BATCH_SAMPLES = 16
"""The examination runs the classifier on batches of this size, which was chosen by judgement."""
SIDE_WIDTH = 128
"""The new layer next to an adopted table model has this many units. The number was chosen by judgement."""
TEXT_TOLERANCE = 1e-3
"""A text model's probabilities may differ from those of the transformers pipeline by this much. The limit was
chosen by judgement."""
IMAGE_TOLERANCE = 0.05
"""An image model's probabilities may differ from those of the transformers pipeline by this much, since
resized pixels may be rounded differently. The limit was chosen by judgement."""


def examine(
    name: str,
    settings: ModelSettings,
    manifest: Manifest,
    inputs: Inputs,
    x: NDArray[Any],
    classes: Sequence[object] | None,
    y: NDArray[Any] | None = None,
) -> tuple[Architecture, Manifest]:
    """Run a trained classifier on some samples, and describe its inputs, last layer and order of classes.

    `x` and `y` are at most EXAMINED_SAMPLES samples and labels of the stream with this `manifest`, in random
    order. `inputs` is the run's schema, which lacks the stream's rare categories. `classes` names the model's
    outputs, if the user has given them.

    Returns the model's architecture and an updated manifest. The manifest has `inputs`, and gains the classes
    and categories that the model knows, and the model's way of cropping images.
    """
    registered = MODELS.get(name.strip().lower())
    if manifest.target or manifest.tasks:
        raise InputError(
            "adopt takes a classifier, and a stream of domains that share their classes. "
            "This stream has a numeric target, or is a stream of tasks."
        )
    if registered:
        plan, inputs = _from_plugin(name.strip().lower(), registered, inputs)
    else:
        plan = _from_hub(name, settings, inputs)
    x = aligned(x, manifest.inputs, inputs)
    model, samples = _load_model(described(settings, plan), inputs, x)
    require_repeatable(name, *(_outputs(model, samples[:BATCH_SAMPLES]) for _ in range(2)))
    if not registered:
        _match_library_pipeline(model, samples[:BATCH_SAMPLES], x[:BATCH_SAMPLES])
    layer, are_probabilities, count = _last_layer(model, samples[:BATCH_SAMPLES])
    given = classes or (registered.classes if registered else hub.class_names(plan))
    names, order = match_classes(given, count, manifest.classes)
    if y is not None and not classes:  # An order that the user gave with --classes is not questioned.
        logits = [
            as_logits(_outputs(model, batch), are_probabilities) for batch in samples.split(BATCH_SAMPLES)
        ]
        require_right_order(names, order, torch.cat(logits).argmax(1).numpy(), y)
    width = count if layer is None else model.layer(layer).in_features
    outputs = Outputs(layer=layer, width=width, are_probabilities=are_probabilities, order=order)
    has_side = plan.columns is not None and (settings.adapter or not settings.frozen)
    found = {
        "outputs": outputs,
        "weights_sha256": digest_of(model.body),
        "side_width": SIDE_WIDTH if has_side else 0,
    }
    plan = model.plan.model_copy(update=found)
    inputs = _with_required_columns(inputs, model, samples[:2])
    if (origin := manifest.origin) and plan.pixels:
        decoding = origin.image_decoding.model_copy(update={"crop": 0 if plan.pixels.squeezes else 1})
        origin = origin.model_copy(update={"decoding": decoding})
    return plan, manifest.model_copy(update={"classes": names, "inputs": inputs, "origin": origin})


def _from_hub(name: str, settings: ModelSettings, inputs: Inputs) -> Architecture:
    """Return the architecture of a text or image classifier from the Hugging Face Hub or a local folder."""
    if inputs.texts:
        plan = hub.text_model(name, settings.max_tokens)
        plan = plan.model_copy(update={"reading": TextProcessing(token_types=plan.reading.token_types)})
    elif inputs.kind == "image":
        plan = hub.image_model(name)
    else:
        raise InputError(
            f"No model '{name}' is registered, and one from the Hugging Face Hub needs text or images.\n"
            "Pass the --plugin FILE.py that registers it, or prepare the stream with --text."
        )
    problem = (plan.config or {}).get("problem_type")
    if problem not in (None, "single_label_classification"):
        raise InputError(f"{name} is made for {problem}. adopt takes only single-label classifiers.")
    if plan.pixels and inputs.shape[0] < (side := max(plan.pixels.resized or plan.pixels.size)):
        log.warning(
            "%s is made for larger images than the stream holds, so they will be enlarged. "
            "To keep more detail, prepare with stream.size=%d.",
            name,
            side,
        )
    return plan


def _match_library_pipeline(model: Adopted, samples: Tensor, x: NDArray[Any]) -> None:
    """Check that the model gives the same probabilities here as in the transformers pipeline.

    For text, padding on the right and on the left are both tried, and the model keeps the side that matches.
    Raises an InputError if nothing matches.
    """
    plan = model.plan
    if plan.tokens:
        raw: list[Any] = [prompt_of(model.settings) + text for text in x["texts"][:, 0]]
    else:
        raw = [Image.fromarray(pixels) for pixels in np.broadcast_to(x, (*x.shape[:3], 3))]
    try:
        expected = hub.pipeline_probabilities(model, raw)
    except CltoolError:
        raise
    except Exception as error:
        raise InputError(f"transformers fails to run {plan.name}. {describe(error)}") from error
    tolerance = TEXT_TOLERANCE if plan.tokens else IMAGE_TOLERANCE
    for pads_left in (False, True) if plan.tokens else (False,):
        reading = plan.reading.model_copy(update={"pads_left": pads_left})
        model.plan = plan.model_copy(update={"reading": reading})
        found = as_logits(_outputs(model, samples)).softmax(1)[:, -expected.shape[1] :]
        difference = (found - expected).abs().max()
        if difference <= tolerance:
            return
    raise InputError(
        f"cltool cannot prepare inputs as {plan.name} needs them: its probabilities would differ from "
        f"those of transformers' pipeline by {difference:.3f}.\n"
        "Choose another model, or register this one in a plugin, with its preprocessing."
    )


def _from_plugin(name: str, model: RegisteredModel, inputs: Inputs) -> tuple[Architecture, Inputs]:
    """Match a plugin model's columns and category codes to those of the stream.

    Returns the architecture, and `inputs` with the model's other categories added.
    """
    if inputs.texts:
        raise InputError(
            "A plugin's model takes numbers or images. "
            "For text, adopt a folder that the transformers library has saved."
        )
    if not inputs.columns:
        return Architecture(name=name), inputs
    columns = list(inputs.columns)
    codes = {}
    names = [column.name for column in columns]
    file_columns = [column.name for column in columns if not column.calendar]
    used = [position_of("column", column, names) for column in model.columns or file_columns]
    listed = {position_of("column", column, names): values for column, values in model.categories.items()}
    for index in used:
        known = columns[index].categories
        if known is None and index in listed:
            raise InputError(
                f"The model takes '{names[index]}' as a category, but the stream has it as a number. "
                "Prepare it with --categorical."
            )
        if known is not None and index not in listed:
            raise InputError(
                f"'{names[index]}' holds categories, and only you know the model's codes for them.\n"
                f"List them in order: register_model(..., categories={{{names[index]!r}: [...]}})."
            )
        if known is not None:
            vocabulary = Vocabulary(known)
            model_codes = {
                vocabulary.code(tidy(str(value))): code for code, value in enumerate(listed[index])
            }
            codes[index] = [model_codes.get(code) for code in range(len(vocabulary.names))]
            columns[index] = columns[index].model_copy(update={"categories": vocabulary.names})
    if not model.columns and len(file_columns) > 1:
        log.info("The model gets the columns in this order: %s.", some(file_columns))
    return Architecture(name=name, columns=used, codes=codes), inputs.model_copy(update={"columns": columns})


@torch.no_grad()
def _with_required_columns(inputs: Inputs, model: Adopted, samples: Tensor) -> Inputs:
    """Mark as required each column in which a missing value makes the model fail.

    The table reader can then name the row that lacks such a value.
    """
    if not (inputs.columns and model.plan.columns):
        return inputs
    columns = list(inputs.columns)
    for number, index in enumerate(model.plan.columns):
        try:
            _outputs(model, samples.index_fill(1, torch.tensor(number), torch.nan))
        except InputError:
            columns[index] = columns[index].model_copy(update={"is_required": True})
    return inputs.model_copy(update={"columns": columns})


def _load_model(settings: ModelSettings, inputs: Inputs, x: NDArray[Any]) -> tuple[Adopted, Tensor]:
    """Build the classifier with its trained weights, and return it with the samples preprocessed for it.

    A model without a weights file is built under two seeds, and is refused if its weights turn out to be
    random.
    """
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
            f"The model '{models[0].name}' has random weights. Pass its trained weights with --weights FILE."
        )
    return models[0], samples


@torch.no_grad()
def _outputs(model: Adopted, x: Tensor) -> Tensor:
    """Run the original classifier, and raise an InputError unless it returns one finite row per sample."""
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
    """Find out from a forward pass how a classifier produces its outputs.

    Returns the name of the linear layer that gives the logits (or None), whether the outputs are
    probabilities, and the number of classes.
    """
    calls: list[tuple[str, Tensor]] = []

    def record_call(name: str, layer: nn.Module, inputs: object, output: Tensor) -> None:
        weight = f"{name}.weight"
        calls.append((model.published.get(weight, weight).removesuffix(".weight"), output.clone()))

    with ExitStack() as hooks:
        for name, layer in model.body.named_modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(partial(record_call, name)))
        outputs = _outputs(model, x)
    total = as_logits(outputs, True).exp().sum(1)
    # The tolerances here allow for float32 rounding alone.
    sums_to_one = ((total - 1).abs() < 1e-4).all()
    are_probabilities = bool((outputs >= 0).all() and (outputs <= 1).all() and sums_to_one)
    count = as_logits(outputs).shape[1]
    for name, last in calls[-1:]:
        if last.dim() == 2 and last.numel() == outputs.numel():
            log_p = as_logits(last).log_softmax(1)
            if torch.allclose(as_logits(outputs).log_softmax(1), log_p, atol=1e-5):
                return name, False, count
            if are_probabilities and torch.allclose(as_logits(outputs, True).exp(), log_p.exp(), atol=1e-6):
                return name, True, count
    return None, are_probabilities, count
