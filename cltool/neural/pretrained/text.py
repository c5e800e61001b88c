"""Encoders of text, from transformers. They take rows of tokens, padded with -1."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cltool.config.architecture import architecture_of
from cltool.config.networks import ModelSettings
from cltool.neural.pretrained import hub
from cltool.neural.pretrained.base import Pretrained, read_weights

BATCH_TOKENS = 1536
"""On a CPU. So few stay in its cache, and leave little padding."""


class TextEncoder(Pretrained):
    mixed_precision = True

    def __init__(self, shape: tuple[int, ...], settings: ModelSettings) -> None:
        architecture = architecture_of(settings)
        super().__init__(architecture.name, settings)
        self.body = hub.untrained(architecture, "AutoModel")
        self.width = self.body.config.hidden_size
        if settings.adapter:
            self.fix(spared=getattr(getattr(self.body, "pooler", None), "dense", None))

    def fetch(self) -> None:
        file = self.weights_file()
        self.load_weights(read_weights(file) if file else hub.weights(self.name, "AutoModel"))

    def forward(self, tokens: Tensor) -> Tensor:
        return by_length(self._pooled, tokens)

    def _pooled(self, tokens: Tensor) -> Tensor:
        model = (
            self.body.get_encoder() if getattr(self.body.config, "is_encoder_decoder", False) else self.body
        )
        states = model(**model_inputs(tokens, self.body.config))[0]
        if self.settings.pooling == "first":
            return states[:, 0]
        present = (tokens >= 0)[..., None].to(states.dtype)
        return (states * present).sum(1) / present.sum(1)


def model_inputs(tokens: Tensor, config: Any) -> dict[str, Tensor]:
    present, padding = tokens >= 0, getattr(config, "pad_token_id", None) or 0
    return {"input_ids": torch.where(present, tokens.long(), padding), "attention_mask": present.long()}


def by_length(run: Callable[[Tensor], Tensor], tokens: Tensor) -> Tensor:
    """Apply `run` to batches of about equal length, each cut to its longest text."""
    if torch.compiler.is_exporting():
        return run(tokens)
    if not len(tokens):
        return run(tokens.new_zeros(1, 1))[:0]
    places = torch.arange(1, tokens.shape[1] + 1, device=tokens.device)
    lengths, order = (places * (tokens >= 0)).amax(1).sort(descending=True, stable=True)
    longest, budget = lengths.tolist(), BATCH_TOKENS * (16 if tokens.is_cuda else 1)
    start, parts = 0, []
    while start < len(order):
        stop = start + max(1, budget // longest[start])
        parts.append(run(tokens[order[start:stop], : longest[start]]))
        start = stop
    return torch.cat(parts)[order.argsort()]
