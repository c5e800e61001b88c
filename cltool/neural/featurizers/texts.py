"""From a table's texts to tokens, or to features beside its other columns."""

import logging
import re
from collections.abc import Sequence
from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.config.architecture import architecture_of
from cltool.config.networks import ModelSettings
from cltool.data.manifest import Inputs
from cltool.data.tokens import tokenize
from cltool.errors import InputError
from cltool.extras import optional
from cltool.neural.featurizers.base import Featurizer, Raw
from cltool.neural.pretrained import hub
from cltool.neural.pretrained.text import TextEncoder, over_windows

log = logging.getLogger(__name__)

WORD_BUCKETS = 512


class Tokenizer(nn.Module):
    """Its state is the JSON of the tokenizers library, with the prompt and the cut as parts of it."""

    description: Tensor
    loaded: Any
    frame: tuple[int, int]
    """How many tokens it adds before any text, and how many after."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        optional("tokenizers", "text", "Text")
        architecture = architecture_of(settings)
        self.name, self.reading, self.window = (
            architecture.name,
            architecture.reading,
            architecture.tokens or 0,
        )
        self.length = (settings.on_features and self.reading.windowed_tokens) or self.window
        self.prompt = prompt_of(settings)
        self.register_buffer("description", torch.empty(0, dtype=torch.uint8))
        self.texts = self.cut = 0

    def fetch(self) -> None:
        from tokenizers import normalizers

        tokenizer, side = hub.tokenizer(self.name)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.length, direction=side)
        steps: list[Any] = [normalizers.Prepend(self.prompt)] if self.prompt else []
        steps += [normalizers.Lowercase()] if self.reading.lowers_case else []
        if steps:
            own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([*steps, *own])
        self.description = torch.frombuffer(bytearray(tokenizer.to_str().encode()), dtype=torch.uint8)
        self._parse()

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        if len(self.description):
            self._parse()

    def _parse(self) -> None:
        import tokenizers

        self.loaded = tokenizers.Tokenizer.from_str(self.json)
        once, twice = self.loaded.encode("a"), self.loaded.encode("a a")
        tail = [*reversed(once.special_tokens_mask), 0].index(0)
        self.frame = max(0, 2 * len(once) - len(twice) - tail), tail

    @property
    def json(self) -> str:
        return self.description.cpu().numpy().tobytes().decode()

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Rows of `length` tokens, padded with -1. None is empty."""
        tokens, cut = tokenize(self.loaded, texts)
        self.texts += len(texts)
        self.cut += cut
        return torch.from_numpy(tokens)

    def warn_if_truncated(self) -> None:
        if self.cut:
            log.warning(
                "%s of %s texts are longer than %s tokens, and were cut there. See model.max_tokens.",
                f"{self.cut:,}",
                f"{self.texts:,}",
                f"{self.length:,}",
            )
        self.texts = self.cut = 0


def prompt_of(settings: ModelSettings) -> str:
    """With the space that parts it from the text."""
    if settings.prompt is None:
        return architecture_of(settings).reading.prompt or ""
    return "" if settings.prompt.strip().lower() in ("", "none") else f"{settings.prompt.strip()} "


class Tokens(Featurizer):
    """For an encoder that learns."""

    slab_rows = 1024

    def __init__(self, settings: ModelSettings, inputs: Inputs, device: torch.device) -> None:
        self.tokenizer, self.device = Tokenizer(settings), device
        self.name, self.recipe = self.tokenizer.name, "tokens"
        self.module: nn.ModuleDict = nn.ModuleDict({"tokenizer": self.tokenizer})
        self.outputs = Inputs(kind="tokens", shape=(self.tokenizer.length,), dtype="int32")
        if not settings.on_features and (inputs.columns or len(inputs.texts) > 1):
            raise InputError(
                "An encoder of text that learns takes one column of text and no other.\n"
                "--drop the others in prepare, or train on a frozen encoder's features."
            )

    def fetch(self) -> None:
        self.tokenizer.fetch()
        super().fetch()

    def __call__(self, x: Raw) -> Tensor:
        values, texts = _parted(x)
        tokens = [self.tokenizer(column).to(self.device) for column in texts]
        return self.trace(values.to(self.device), tokens)

    def trace(self, values: Tensor | None, tokens: Sequence[Tensor]) -> Tensor:
        return tokens[0]

    def warn_if_truncated(self) -> None:
        self.tokenizer.warn_if_truncated()


class TextFeatures(Tokens):
    """Each text's features, at unit length. Those of a long text are the mean over its windows."""

    def __init__(self, settings: ModelSettings, inputs: Inputs, device: torch.device) -> None:
        super().__init__(settings, inputs, device)
        self.encoder = TextEncoder(self.outputs.shape, settings).to(device).eval().requires_grad_(False)
        self.module["encoder"] = self.encoder
        config = sorted((self.encoder.architecture.config or {}).items())
        self.recipe = f"{self.encoder.pooling} {config}"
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
        return over_windows(self.encoder, tokens, self.tokenizer.window, *self.tokenizer.frame)


class Words(Featurizer):
    """Which words a text has, hashed into a few buckets: features that need no model."""

    name = recipe = "words"

    def __init__(self, inputs: Inputs) -> None:
        self.module, self.outputs = nn.Identity(), self.outputs_for(inputs)

    def outputs_for(self, inputs: Inputs) -> Inputs:
        return _with_features(inputs, WORD_BUCKETS)

    def __call__(self, x: Raw) -> Tensor:
        values, texts = _parted(x)
        present = np.zeros((len(texts), len(values), WORD_BUCKETS), np.float32)
        for (column, row), text in np.ndenumerate(np.array(texts, object)):
            buckets = [crc32(word.encode()) % WORD_BUCKETS for word in re.findall(r"\w+", text.casefold())]
            present[column, row, buckets] = 1
        return torch.cat([values, *F.normalize(torch.from_numpy(present), dim=2)], 1)


def _parted(x: Raw) -> tuple[Tensor, list[list[str]]]:
    """The other columns' values, and each column of text."""
    assert isinstance(x, np.ndarray)
    return torch.from_numpy(x["values"].copy()), x["texts"].T.tolist()


def _with_features(inputs: Inputs, width: int) -> Inputs:
    features = width * len(inputs.texts)
    if not inputs.columns:
        return Inputs(kind="features", shape=(features,), dtype="float32")
    shape = (len(inputs.columns) + features,)
    return Inputs(kind="table", shape=shape, dtype="float32", columns=inputs.columns, features=features)
