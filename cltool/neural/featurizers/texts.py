"""Turn a table's text columns into token IDs, or into features that join its other columns."""

import logging
import re
from collections.abc import Sequence
from typing import Any
from zlib import crc32

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.config.architecture import architecture_of
from cltool.config.networks import ModelSettings
from cltool.data.manifest import Inputs
from cltool.data.tokens import tokenize
from cltool.errors import InputError
from cltool.extras import optional
from cltool.neural.featurizers.base import Raw, TorchFeaturizer
from cltool.neural.pretrained import hub
from cltool.neural.pretrained.text import TextEncoder, over_windows

log = logging.getLogger(__name__)

WORD_BUCKETS = 512
"""The bag-of-words featurizer hashes words into this many features. The number was chosen by judgement."""


class Tokenizer(nn.Module):
    """Turn texts into token IDs with a Hugging Face tokenizer that is stored with the run.

    The module's state is the tokenizer's JSON description, which includes the prompt and the truncation
    length.
    """

    description: Tensor
    loaded: Any
    added_tokens: tuple[int, int]
    """The tokenizer adds this many special and prompt tokens before, and after, every text."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        optional("tokenizers", "text", "Text")
        architecture = architecture_of(settings)
        self.name = architecture.name
        self.reading = architecture.reading
        self.window = architecture.tokens or 0
        self.length = (settings.on_features and self.reading.windowed_tokens) or self.window
        self.prompt = prompt_of(settings)
        self.register_buffer("description", torch.empty(0, dtype=torch.uint8))
        self.text_count = self.truncated_count = 0

    def fetch(self) -> None:
        """Load the pretrained tokenizer, and build the prompt, lower-casing and truncation into it."""
        from tokenizers import normalizers

        tokenizer, side = hub.tokenizer(self.name)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.length, direction=side)
        steps: list[Any] = [normalizers.Prepend(self.prompt)] if self.prompt else []
        steps += [normalizers.Lowercase()] if self.reading.lowers_case else []
        if steps:
            original = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([*steps, *original])
        self.description = torch.frombuffer(bytearray(tokenizer.to_str().encode()), dtype=torch.uint8)
        self._parse()

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        if len(self.description):
            self._parse()

    def _parse(self) -> None:
        """Build the tokenizer from its stored JSON, and count the tokens that it adds around a text."""
        import tokenizers

        self.loaded = tokenizers.Tokenizer.from_str(self.json)
        one_word = self.loaded.encode("a")
        two_words = self.loaded.encode("a a")
        added = 2 * len(one_word) - len(two_words)
        suffix = [*reversed(one_word.special_tokens_mask), 0].index(0)
        prefix = max(0, added - suffix)
        self.added_tokens = prefix, suffix

    @property
    def json(self) -> str:
        """Return the tokenizer's description in the JSON format of the `tokenizers` library."""
        return self.description.cpu().numpy().tobytes().decode()

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Return a row of `length` token IDs for each text, padded with -1.

        Every row has at least one token.
        """
        tokens, truncated = tokenize(self.loaded, texts)
        self.text_count += len(texts)
        self.truncated_count += truncated
        return torch.from_numpy(tokens)

    def warn_if_truncated(self) -> None:
        """Log a warning if any text since the last call was truncated, and reset the counts."""
        if self.truncated_count:
            log.warning(
                "%s of %s texts are longer than %s tokens, and were cut there. "
                "The setting model.max_tokens changes that limit.",
                f"{self.truncated_count:,}",
                f"{self.text_count:,}",
                f"{self.length:,}",
            )
        self.text_count = self.truncated_count = 0


def prompt_of(settings: ModelSettings) -> str:
    """Return the prompt to put before each text, with its separating space, or "" if there is none."""
    if settings.prompt is None:
        return architecture_of(settings).reading.prompt or ""
    return "" if settings.prompt.strip().lower() in ("", "none") else f"{settings.prompt.strip()} "


class Tokens(TorchFeaturizer):
    """Turn one text column into token IDs, for a text encoder that is fine-tuned as part of the network."""

    chunk_rows = 1024

    def __init__(self, settings: ModelSettings, inputs: Inputs, device: torch.device) -> None:
        self.tokenizer = Tokenizer(settings)
        self.device = device
        self.name = self.tokenizer.name
        self.recipe = "tokens"
        self.module: nn.ModuleDict = nn.ModuleDict({"tokenizer": self.tokenizer})
        self.outputs = Inputs(kind="tokens", shape=(self.tokenizer.length,), dtype="int32")
        if not settings.on_features and (inputs.columns or len(inputs.texts) > 1):
            raise InputError(
                "A text encoder that is fine-tuned takes one column of text and no other column.\n"
                "Leave the others out with --drop in `cltool prepare`, or keep the encoder frozen."
            )

    def fetch(self) -> None:
        self.tokenizer.fetch()
        super().fetch()

    def __call__(self, x: Raw) -> Tensor:
        values, texts = _split_values_and_texts(x)
        tokens = [self.tokenizer(column).to(self.device) for column in texts]
        return self.trace(values.to(self.device), tokens)

    def trace(self, values: Tensor | None, tokens: Sequence[Tensor]) -> Tensor:
        return tokens[0]

    def flops_per_sample(self, x: NDArray[Any]) -> float:
        """Return the mean cost of encoding these rows, without counting them in the truncation warning."""
        counts = self.tokenizer.text_count, self.tokenizer.truncated_count
        flops = super().flops_per_sample(x)
        self.tokenizer.text_count, self.tokenizer.truncated_count = counts
        return flops

    def warn_if_truncated(self) -> None:
        self.tokenizer.warn_if_truncated()


class TextFeatures(Tokens):
    """Replace each text by a frozen encoder's embedding of it, normalised to unit length.

    A text that is longer than the encoder's context is split into windows, whose embeddings are averaged.
    """

    def __init__(self, settings: ModelSettings, inputs: Inputs, device: torch.device) -> None:
        super().__init__(settings, inputs, device)
        self.encoder = TextEncoder(self.outputs.shape, settings).to(device).eval().requires_grad_(False)
        self.module["encoder"] = self.encoder
        config = sorted((self.encoder.architecture.config or {}).items())
        reading = self.encoder.reading.model_dump_json(include={"dense", "pads_left", "token_types"})
        self.recipe = f"{self.encoder.pooling} {config} {reading}"
        if self.tokenizer.length > self.tokenizer.window:
            self.recipe += f" in windows of {self.tokenizer.window}"
        self.outputs = self.outputs_for(inputs)

    def outputs_for(self, inputs: Inputs) -> Inputs:
        return _with_features(inputs, self.encoder.width)

    def trace(self, values: Tensor | None, tokens: Sequence[Tensor]) -> Tensor:
        features = [F.normalize(self._features(column)) for column in tokens]
        return torch.cat(features if values is None else [values, *features], 1)

    def _features(self, tokens: Tensor) -> Tensor:
        if self.tokenizer.length == self.tokenizer.window:
            return self.encoder(tokens)
        return over_windows(self.encoder, tokens, self.tokenizer.window, *self.tokenizer.added_tokens)


class Words(TorchFeaturizer):
    """Represent each text as a hashed bag of words, which needs no pretrained model."""

    name = recipe = "words"

    def __init__(self, inputs: Inputs) -> None:
        self.module = nn.Identity()
        self.outputs = self.outputs_for(inputs)

    def outputs_for(self, inputs: Inputs) -> Inputs:
        return _with_features(inputs, WORD_BUCKETS)

    def __call__(self, x: Raw) -> Tensor:
        values, texts = _split_values_and_texts(x)
        present = np.zeros((len(texts), len(values), WORD_BUCKETS), np.float32)
        for (column, row), text in np.ndenumerate(np.array(texts, object)):
            words = re.findall(r"\w+", text.casefold())
            buckets = [crc32(word.encode()) % WORD_BUCKETS for word in words]
            present[column, row, buckets] = 1
        return torch.cat([values, *F.normalize(torch.from_numpy(present), dim=2)], 1)


def _split_values_and_texts(x: Raw) -> tuple[Tensor, list[list[str]]]:
    """Split a table's rows into a tensor of the non-text columns and a list of strings per text column."""
    assert isinstance(x, np.ndarray)
    return torch.from_numpy(x["values"].copy()), x["texts"].T.tolist()


def _with_features(inputs: Inputs, width: int) -> Inputs:
    """Describe a table after each of its text columns has been replaced by `width` features."""
    features = width * len(inputs.texts)
    if not inputs.columns:
        return Inputs(kind="features", shape=(features,), dtype="float32")
    shape = (len(inputs.columns) + features,)
    return Inputs(kind="table", shape=shape, dtype="float32", columns=inputs.columns, features=features)
