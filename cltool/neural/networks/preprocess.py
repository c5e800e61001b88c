"""From stored samples to what an encoder takes. It is part of the model, so it travels with a checkpoint."""

from math import ceil, prod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.config.architecture import Architecture, architecture_of
from cltool.config.networks import ModelSettings
from cltool.data.manifest import Inputs
from cltool.errors import InputError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
CHANNEL_MOMENTS = {
    "imagenet": (IMAGENET_MEAN, IMAGENET_DEVIATION),
    "cifar100": ((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
    "cub": ((0.485, 0.500, 0.432), (0.232, 0.227, 0.266)),
}
FITTED_VALUES = 2**22
NORMAL_IQR = 1.349
FURTHEST = 1e6
CODES, CODE_WIDTH = 1024, 16
"""Codes are made so many at a time."""
NEAR_SPREADS = 3
LEARNABLE_GAPS = 20
"""With fewer missing values than this in a domain, the median serves better than a value of their own."""
GAP_MARGIN, GAP_DISTANCE = 1, 3
"""On the asinh scale: how far such a value lies beyond the column's others, and at least from its centre."""
TEXT_COLUMNS = 32
"""A row's features together vary as much as this many columns, so that they do not drown the others."""


class Preprocess(nn.Module):
    shape: tuple[int, ...]
    """Of one preprocessed sample."""
    needs_fitting = False

    @property
    def sources(self) -> Tensor:
        """For each preprocessed value, the number of the column that it comes from."""
        return torch.arange(prod(self.shape))

    def fit(self, x: Tensor) -> None:
        """Fit the scaling to the first domain's training samples."""

    def extend(self, x: Tensor) -> None:
        """Fit what no earlier domain has shown. The earlier domains' samples come out as they did."""

    def to_scaled(self, x: Tensor) -> Tensor:
        """Stored samples with all their values on one scale, so that they can be mixed and take noise."""
        return x.float()

    def from_scaled(self, x: Tensor) -> Tensor:
        return x


def preprocess_for(settings: ModelSettings, inputs: Inputs) -> Preprocess:
    if inputs.kind == "tokens":
        return Unchanged(inputs)
    if inputs.kind == "features":
        return Centred(inputs.shape)
    if inputs.features:
        return ColumnsAndFeatures(inputs)
    if settings.resolution and inputs.kind != "image":
        raise InputError("model.resolution needs a stream of images. Set model.resolution=none.")
    if inputs.kind == "table":
        return RawColumns(inputs, architecture_of(settings)) if settings.is_adopted else Columns(inputs)
    return Rescaled(settings, inputs)


class Unchanged(Preprocess):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.shape = inputs.shape

    def forward(self, x: Tensor) -> Tensor:
        return x


class Rescaled(Preprocess):
    """Pixels and plain numbers, by constants."""

    scale: Tensor
    offset: Tensor

    def __init__(self, settings: ModelSettings, inputs: Inputs) -> None:
        super().__init__()
        scale, offset = torch.tensor([1 / 255 if inputs.dtype == "uint8" else 1.0]), torch.zeros(1)
        if settings.scaling in CHANNEL_MOMENTS and not settings.is_trained:
            if inputs.shape[2:] != (3,):
                raise InputError(
                    f"model.scaling = {settings.scaling} needs colour images. Set model.scaling=unit."
                )
            mean, deviation = torch.tensor(CHANNEL_MOMENTS[settings.scaling])
            scale, offset = scale / deviation, -mean / deviation
        self.register_buffer("scale", scale)
        self.register_buffer("offset", offset)
        self.shape = inputs.shape
        if settings.resolution:
            self.shape = (*(min(side, settings.resolution) for side in inputs.shape[:2]), inputs.shape[2])

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        if x.shape[1:] != self.shape:
            x = F.interpolate(x.permute(0, 3, 1, 2), self.shape[:2], mode="area").permute(0, 2, 3, 1)
        return torch.addcmul(self.offset, x, self.scale)


class Centred(Preprocess):
    """A frozen encoder's features. They share one scale: one that hardly varies now may vary much later."""

    needs_fitting = True
    centre: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, x: Tensor) -> None:
        self.centre.copy_(x.mean(0))
        self.spread.copy_(first_positive((x - self.centre).square().mean().sqrt(), x.abs().mean()))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.spread


class Columns(Preprocess):
    """A table. A number becomes asinh((x - median) / spread): linear in the bulk, logarithmic in the tails.

    A column gives 0 until a domain comes in which it varies, and that domain decides its scale. A category
    becomes a fixed code, so that one first seen later needs no new weights. A missing value becomes 0, and
    sets a flag in the columns that had missing values in the first domain. Where they only come later,
    the network has no input for a flag, and they get a value apart from the column's others.
    """

    needs_fitting = True
    optional_buffers = ("constant", "gap_value")
    centre: Tensor
    spread: Tensor
    """0 for a column that has not varied yet."""
    constant: Tensor | None
    """The one value that a column had before it varied, or NaN. It goes on giving 0."""
    gap_value: Tensor | None
    """What a missing value is scaled to, or NaN."""
    codes: Tensor
    is_category: Tensor
    numeric: Tensor
    flagged: Tensor
    categorical: Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        columns = inputs.columns or []
        is_category = torch.tensor(inputs.is_category[: len(columns)])
        has_missing = torch.tensor([column.gaps for column in columns])
        self.register_buffer("is_category", is_category, persistent=False)
        for name, mask in (("numeric", ~is_category), ("flagged", has_missing), ("categorical", is_category)):
            self.register_buffer(name, mask.nonzero()[:, 0], persistent=False)
        self.register_buffer("centre", torch.zeros(len(columns)))
        self.register_buffer("spread", torch.ones(len(columns)))
        for name in self.optional_buffers:
            self.register_buffer(name, None)
        self.most_categories = max((len(column.categories or ()) for column in columns), default=0)
        # Row 0 is for a missing value. The first categories are one-hot, and the others random.
        codes = [
            torch.zeros(1, CODE_WIDTH),
            torch.eye(CODE_WIDTH),
            torch.randn(CODES - CODE_WIDTH, CODE_WIDTH),
        ]
        self.register_buffer("codes", 2 * F.normalize(torch.cat(codes)))
        self.shape = (len(self.numeric) + len(self.flagged) + CODE_WIDTH * len(self.categorical),)

    @property
    def sources(self) -> Tensor:
        return torch.cat([self.numeric, self.flagged, self.categorical.repeat_interleave(CODE_WIDTH)])

    def fit(self, x: Tensor) -> None:
        median, spread = _median_and_spread(x)
        self.centre.copy_(median.nan_to_num())
        self.spread.copy_(torch.where(self.is_category, first_positive(spread, median.abs()), spread))
        is_constant = (self.spread == 0) & ~median.isnan()
        self.constant = torch.where(is_constant, median, torch.nan) if is_constant.any() else None

    def extend(self, x: Tensor) -> None:
        self._scale_waiting_columns(x)
        self._place_gaps(x)
        self._add_codes(x)

    def _scale_waiting_columns(self, x: Tensor) -> None:
        if not (is_waiting := self.spread == 0).any():
            return
        median, spread = _median_and_spread(x)
        constant = torch.full_like(median, torch.nan) if self.constant is None else self.constant
        distance = (median - constant).abs()
        spread = torch.where(spread > 0, spread, distance.nan_to_num())
        # A constant far from the later values was a placeholder. As their centre, it would flatten them.
        centre = torch.where((distance <= NEAR_SPREADS * spread) | median.isnan(), constant, median)
        self.centre.copy_(torch.where(is_waiting, centre.nan_to_num(), self.centre))
        self.spread.copy_(torch.where(is_waiting, spread, self.spread))
        if (is_first_value := (self.spread == 0) & constant.isnan() & ~median.isnan()).any():
            self.constant = torch.where(is_first_value, median, constant)

    def _place_gaps(self, x: Tensor) -> None:
        values = torch.full_like(self.centre, torch.nan) if self.gap_value is None else self.gap_value
        is_new = (x.isnan().sum(0) >= LEARNABLE_GAPS) & values.isnan() & ~self.is_category
        if is_new.index_fill_(0, self.flagged, False).any():
            low, high = self.to_scaled(x).nan_to_num().aminmax(dim=0)
            distance = (torch.minimum(-low, high) + GAP_MARGIN).clamp(min=GAP_DISTANCE)
            self.gap_value = torch.where(is_new, torch.where(high < -low, distance, -distance), values)

    def _add_codes(self, x: Tensor) -> None:
        if not len(self.categorical):
            return
        needed = max(self.most_categories, int(x[:, self.categorical].nan_to_num().max()) + 1)
        while len(self.codes) <= needed:
            generator = torch.Generator().manual_seed(len(self.codes))  # the same in every copy of the model
            more = 2 * F.normalize(torch.randn(CODES, CODE_WIDTH, generator=generator))
            self.codes = torch.cat([self.codes, more.to(self.codes)])

    def to_scaled(self, x: Tensor) -> Tensor:
        scaled = ((x - self.centre) / first_positive(self.spread)).clamp(-FURTHEST, FURTHEST).asinh()
        scaled = scaled * (self.spread > 0)
        if self.constant is not None:
            scaled = torch.where(x == self.constant, 0, scaled)
        if self.gap_value is not None:
            scaled = torch.where(x.isnan(), self.gap_value, scaled)
        return torch.where(self.is_category, x, scaled)

    def from_scaled(self, x: Tensor) -> Tensor:
        return torch.where(self.is_category, x, x.sinh() * self.spread + self.centre)

    def forward(self, x: Tensor) -> Tensor:
        x = self.to_scaled(x)
        missing = x.isnan()
        x = torch.where(missing, 0, x)
        parts = [x.index_select(1, self.numeric)] if len(self.numeric) else []
        if len(self.flagged):
            parts.append(missing.index_select(1, self.flagged).float())
        if len(self.categorical):
            rows = torch.where(missing, 0, x.long() % (len(self.codes) - 1) + 1)
            parts.append(self.codes[rows.index_select(1, self.categorical)].flatten(1))
        return torch.cat(parts, 1)


class RawColumns(Columns):
    """For a model that does its own preprocessing: its columns, with the values that the file has.

    For any layer beside the model, the same columns follow once more, scaled.
    """

    offsets: Tensor
    taken: Tensor
    beside: Tensor

    def __init__(self, inputs: Inputs, architecture: Architecture) -> None:
        super().__init__(inputs)
        taken = torch.tensor(architecture.columns)
        buffers = {
            "offsets": torch.tensor([float(column.offset) for column in inputs.columns or ()]),
            "taken": taken,
            "beside": torch.isin(self.sources, taken).nonzero()[:, 0]
            if architecture.side_width
            else taken[:0],
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        self.shape = (len(taken) + len(self.beside),)

    def _place_gaps(self, x: Tensor) -> None:
        """In a method's views, a gap must stay a gap."""

    def forward(self, x: Tensor) -> Tensor:
        scaled = [super().forward(x).index_select(1, self.beside)] if len(self.beside) else []
        return torch.cat([(x + self.offsets).index_select(1, self.taken), *scaled], 1)


class ColumnsAndFeatures(Preprocess):
    """A table whose texts have become features."""

    needs_fitting = True

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.columns, self.features = Columns(inputs), Centred((inputs.features,))
        self.widths = [inputs.shape[0] - inputs.features, inputs.features]
        self.shape = (self.columns.shape[0] + inputs.features,)

    def fit(self, x: Tensor) -> None:
        for part, values in zip((self.columns, self.features), x.split(self.widths, 1), strict=True):
            part.fit(values)

    def extend(self, x: Tensor) -> None:
        self.columns.extend(x[:, : self.widths[0]])

    def to_scaled(self, x: Tensor) -> Tensor:
        columns, features = x.split(self.widths, 1)
        return torch.cat([self.columns.to_scaled(columns), self.features(features)], 1)

    def from_scaled(self, x: Tensor) -> Tensor:
        columns, features = x.split(self.widths, 1)
        features = features * self.features.spread + self.features.centre
        return torch.cat([self.columns.from_scaled(columns), features], 1)

    def forward(self, x: Tensor) -> Tensor:
        columns, features = x.split(self.widths, 1)
        weight = min(1, TEXT_COLUMNS / self.widths[1]) ** 0.5
        return torch.cat([self.columns(columns), weight * self.features(features)], 1)


def _median_and_spread(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column. An empty one has the median NaN, and one that does not vary has the spread 0."""
    sample = x[:: min(ceil(x.numel() / FITTED_VALUES), ceil(len(x) / 100))].double()
    low, median, high = torch.cat(
        [part.nanquantile(sample.new_tensor([0.25, 0.5, 0.75]), 0) for part in sample.split(1024, 1)], 1
    )
    deviation = (sample - median).square().nanmean(0).sqrt()
    sizes = ((high - low) / NORMAL_IQR, deviation, median.abs())
    varies = ((x < median.float()) | (x > median.float())).any(0)
    return median.float(), first_positive(*(size.float() for size in sizes)) * varies


def first_positive(*sizes: Tensor) -> Tensor:
    """For each element, the first of `sizes` that can be divided by, or else 1."""
    chosen = torch.ones_like(sizes[0])
    for size in reversed(sizes):
        chosen = torch.where((size > 0) & size.isfinite(), size, chosen)
    return chosen
