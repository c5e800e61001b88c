"""One view of any pretrained or adopted encoder, to which a method attaches named adapters and prompts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from cltool.errors import Unsuited, describe, unknown
from cltool.neural.networks.network import Network
from cltool.neural.pretrained.checks import differ, random_images
from cltool.neural.pretrained.lora import LowRank, NamedAdapters, adaptable_weights
from cltool.neural.training.switches import without_tf32

REMEDY = "Choose a vision transformer, such as model.encoder=vit_small_patch14_dinov2.lvd142m."
TRIAL_PROMPTS = 4


class Backbone:
    """It takes samples as the stream stores them. Its own weights never learn, and a run stores them once.

    Each call names the adapters and prompts that apply. Those are saved with the model; this is no module,
    so that any module may hold it.
    """

    def __init__(self, model: Network) -> None:
        assert model.trained
        self.model, self.encoder, self.width = model, model.trained, model.trained.width
        if not self.encoder.fixed:
            self.encoder.fix()
        self.encoder.prompts = self.prompts = nn.ParameterDict()
        self.blocks: list[nn.Module] = list(_blocks_of(self.encoder.body))
        """The repeated parts, such as a transformer's layers."""
        self._adapters: list[tuple[NamedAdapters, Tensor]] = []
        self._active: list[str] = []
        self._has_had_prompts = False

    def __call__(self, x: Tensor, *names: str, prompts: Tensor | None = None) -> Tensor:
        """The features of a batch. `prompts` are further tokens for each row: (rows, length, token_width)."""
        with self._attached(x, names, prompts):
            return self.model.encode(x)

    def features(self, x: Tensor, *names: str) -> Tensor:
        """The features of any number of samples, in eval mode and without gradients."""
        return self.model.in_batches(lambda batch, _: self(batch, *names), x, None)

    def tokens(self, x: Tensor, *names: str, prompts: Tensor | None = None) -> Tensor:
        """(rows, tokens, token_width): the last block's output after the final norm. Prompts come last."""
        outputs: list[Tensor] = []
        with (
            self.blocks[-1].register_forward_hook(lambda _, __, output: outputs.append(_tokens_in(output))),
            self._attached(x, names, prompts),
        ):
            self.model.encode(x)
        return self._final_norm(outputs[0].float())

    def add_adapter(self, name: str) -> None:
        """Give each of model.adapted_layers a fresh adapter of model.rank, in place of any of that name."""
        if not self._adapters:
            for layer, attribute in adaptable_weights(self.encoder.body, self.encoder.settings):
                self._adapters.append((NamedAdapters(self._active), layer.get_parameter(attribute)))
                parametrize.register_parametrization(layer, attribute, self._adapters[-1][0], unsafe=True)
        for adapters, weight in self._adapters:
            adapters[name] = LowRank(weight, self.encoder.settings.rank).to(weight.device)

    def merge(self, shares: Mapping[str, float], into: str) -> None:
        """Make the adapter `into` the sum of the named adapters' changes, each times its share."""
        for adapters, _ in self._adapters:
            adapters.merge(shares, into)

    def add_prompt(self, name: str, length: int) -> None:
        """Add tokens that learn, and enter the first block beside a sample's own."""
        values = (2 * torch.rand(length, self.token_width) - 1) / self.token_width**0.5
        self.prompts[name] = nn.Parameter(values.to(self.model.head.weight.device))

    @cached_property
    def token_width(self) -> int:
        """A trial with one prompt refuses a backbone that cannot take any."""
        inputs = self.model.inputs
        if inputs.kind != "image" or not self.blocks or not isinstance(self._final_norm, nn.LayerNorm):
            raise Unsuited(
                f"{self.encoder.name} has no tokens of images to which prompts could be added. {REMEDY}"
            )
        width = self._final_norm.normalized_shape[-1]
        x = self.model.head.weight.new_zeros(1, *inputs.shape)
        try:
            self.model.in_batches(lambda batch, _: self(batch, prompts=x.new_zeros(1, 1, width)), x, None)
        except Exception as error:  # each model has its own
            raise Unsuited(f"{self.encoder.name} takes no prompts. {describe(error)}\n{REMEDY}") from error
        return width

    @torch.no_grad()
    def check_prompts(self) -> None:
        """Refuse a backbone unless prompts pass all its blocks as further tokens that have no position.

        Opening a stored run does not check this, and nor does a method that uses no prompts.
        """
        if not self._has_had_prompts:
            return
        x = (255 * random_images(*self.model.inputs.shape)).to(self.model.head.weight.device)
        # They are small, so that what the blocks add to them is not lost in rounding.
        equal_prompts = 1e-3 * random_images(1, self.token_width).to(x.device).expand(-1, TRIAL_PROMPTS, -1)
        plain = self._after_each_block(x, None)
        prompted = self._after_each_block(x, equal_prompts)
        if any(
            own.shape[1] + TRIAL_PROMPTS != each.shape[1] for own, each in zip(plain, prompted, strict=True)
        ):
            fault = "they would not pass through all of its blocks"
        elif differ(prompted[-1][:, -TRIAL_PROMPTS], prompted[-1][:, -1]):
            fault = "it would give them positions, as it gives its patches"
        else:
            return
        raise Unsuited(f"{self.encoder.name} takes no prompts: {fault}.\n{REMEDY}")

    def _after_each_block(self, x: Tensor, prompts: Tensor | None) -> list[Tensor]:
        """Return the tokens that each block gives, in full float32."""
        outputs: list[Tensor] = []
        with ExitStack() as hooks, self.model.evaluating(), without_tf32():
            for block in self.blocks:
                hooks.enter_context(
                    block.register_forward_hook(lambda _, __, output: outputs.append(_tokens_in(output)))
                )
            with self._attached(x, (), prompts):
                self.encoder(self.model.preprocess(x))
        return outputs

    @cached_property
    def _final_norm(self) -> nn.Module:
        modules = list(self.encoder.body.modules())
        later = modules[modules.index(list(self.blocks[-1].modules())[-1]) + 1 :]
        return next((module for module in later if isinstance(module, nn.LayerNorm)), nn.Identity())

    @contextmanager
    def _attached(self, x: Tensor, names: Sequence[str], prompts: Tensor | None) -> Iterator[None]:
        adapters = list(self._adapters[0][0]) if self._adapters else []
        for name in names:
            if name not in adapters and name not in self.prompts:
                raise unknown("adapter or prompt", name, [*adapters, *self.prompts])
        added = [self.prompts[name].expand(x.shape[0], -1, -1) for name in names if name in self.prompts]
        added += [] if prompts is None else [prompts]
        with ExitStack() as undo:
            self._active[:] = [name for name in names if name in adapters]
            undo.callback(self._active.clear)
            if added:
                self._insert(torch.cat(added, 1), undo)
            yield

    def _insert(self, prompts: Tensor, undo: ExitStack) -> None:
        """They are removed after the last block, so that the model pools its tokens as it always does."""

        def append(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return torch.cat([inputs[0], prompts.to(inputs[0].dtype)], 1), *inputs[1:]

        def remove(_: nn.Module, __: Any, output: Any) -> Any:
            own = _tokens_in(output)[:, : -prompts.shape[1]]
            return (own, *output[1:]) if isinstance(output, tuple) else own

        self._has_had_prompts = True
        undo.enter_context(self.blocks[0].register_forward_pre_hook(append))
        undo.enter_context(self.blocks[-1].register_forward_hook(remove))


def _tokens_in(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


def _blocks_of(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists of composite modules that are all of one type."""
    children = list(module.children())
    is_list = isinstance(module, nn.ModuleList | nn.Sequential) and len(set(map(type, children))) == 1
    if is_list and any(True for _ in children[0].children()):
        yield from children
    else:
        for child in children:
            yield from _blocks_of(child)
