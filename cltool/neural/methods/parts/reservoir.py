"""The reservoir memory: a uniform sample of all that was offered, written after every step."""

from typing import Any

import torch
from torch import Tensor, nn

from cltool.config.methods import MemorySettings
from cltool.data.manifest import Inputs
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.networks.tasks import Tasks


class Reservoir(nn.Module):
    """Its buffers have one spare row at the end, which takes the writes that are to be discarded."""

    x: Tensor
    y: Tensor
    task: Tensor | None
    seen: Tensor

    def __init__(
        self,
        settings: MemorySettings,
        inputs: Inputs,
        tasks: Tasks | None = None,
        y_dtype: torch.dtype = torch.long,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer(
            "x", torch.zeros(settings.size + 1, *inputs.shape, dtype=getattr(torch, inputs.dtype))
        )
        self.register_buffer("y", torch.zeros(settings.size + 1, dtype=y_dtype))
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))
        self.register_buffer("task", torch.zeros_like(self.y) if tasks else None, persistent=False)
        self.owners = tasks.owner.tolist() if tasks else []
        self._batch_size = 0

    def _load_from_state_dict(self, *args: Any) -> None:
        """Renew what follows from the stored state."""
        super()._load_from_state_dict(*args)
        self._batch_size = 0
        if self.task is not None:
            self.task = self.y.new_tensor(self.owners)[self.y]

    @property
    def batch_size(self) -> int:
        """The rows of one draw. It asks the device only until there are enough for a full one."""
        if self._batch_size < self.settings.full_batch:
            self._batch_size = min(self.settings.full_batch, int(self.seen))
        return self._batch_size

    def draw(self, times: int = 1) -> Samples | None:
        """`times` independent replay batches, one after another, each drawn without replacement."""
        if not self.batch_size:
            return None
        slots = torch.arange(self.settings.size, device=self.y.device)
        keys = torch.rand(times, len(slots), device=slots.device).masked_fill_(slots >= self.seen, -1)
        return Samples(self.x, self.y, slots, self.task).take(keys.topk(self.batch_size).indices.flatten())

    def offer(self, batch: Samples, admitted: Tensor | None = None) -> Tensor:
        """Offer the `admitted` rows (by default all) in order, and return the slot that each row went to."""
        size, device = self.settings.size, self.y.device
        admitted = torch.ones_like(batch.y, dtype=torch.bool) if admitted is None else admitted
        number = self.seen + admitted.cumsum(0) - 1
        drawn = (torch.rand(len(batch), dtype=torch.float64, device=device) * (number + 1)).long()
        slots = torch.where(number < size, number, drawn).clamp(max=size).masked_fill(~admitted, size)
        # Where two rows pick one slot the later wins, as in a loop. A parallel write could mix their fields.
        overtaken = (slots[:, None] == slots).triu(1).any(1)
        slots = slots.masked_fill(overtaken, size)
        self.write(self.x, slots, batch.x)
        self.write(self.y, slots, batch.y)
        if self.task is not None and batch.task is not None:
            self.write(self.task, slots, batch.task)
        self.seen += admitted.sum()
        return slots

    def forget(self, erased: Tensor) -> Tensor:
        """Fill the `erased` slots with copies of the others, or empty all. Return each slot's source.

        With fewer filled slots, `seen` would have to fall, and the next domain would displace nearly all.
        """
        slots = torch.arange(len(self.y), device=self.y.device)
        filled = slots < self.seen.clamp(max=self.settings.size)
        if len(kept := slots[filled & ~erased]):
            sources = torch.where(filled & erased, kept[erased.cumsum(0) % len(kept)], slots)
        else:
            sources = torch.full_like(slots, self.settings.size)
            self.seen.zero_()
        self.x, self.y, self._batch_size = self.x[sources], self.y[sources], 0
        return sources

    @staticmethod
    def write(buffer: Tensor, slots: Tensor, values: Tensor) -> None:
        buffer.index_copy_(0, slots, values)
        buffer[-1].zero_()  # which write the spare row kept is not defined
