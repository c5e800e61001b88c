"""Erasing one domain's samples from a run's checkpoints."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cltool.data.own.known_rows import Hashes, row_hashes
from cltool.neural.methods.parts.reservoir import Reservoir
from cltool.runs.checkpoint import Checkpoint
from cltool.runs.eval_data import samples_file
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.row_hashes import hashes_file


def erase(loaded: LoadedRun, number: int) -> None:
    """The newest checkpoint first: after a kill, the domain's own still shows which samples were its."""
    trainer, is_of_domain = loaded.trainer, _recognising(loaded, number)
    since = [each for each in loaded.checkpoints if each.record.learned > number]
    for checkpoint in filter(lambda each: each.is_whole, reversed(since)):
        checkpoint.restore(trainer)
        trainer.method.forget(number, is_of_domain)
        checkpoint.replace_state(trainer)
    checkpoint = Checkpoint.open(since[0].folder)
    record, files = checkpoint.record, (samples_file(number), hashes_file(number))
    checkpoint.replace_record(
        attachments={name: digest for name, digest in record.attachments.items() if name not in files},
        forgotten=sorted({*record.forgotten, number}),
    )
    for name in files:
        (checkpoint.folder / name).unlink(missing_ok=True)


def _recognising(loaded: LoadedRun, number: int) -> Callable[[Tensor], Tensor]:
    """A reservoir notes no domains. A sample is of the one after which it is first there.

    Where the checkpoints on either side have lost their training state, more than that domain's count as its.
    """
    loaded.checkpoints[-1].require_whole()
    whole = [each for each in loaded.checkpoints if each.is_whole]
    earlier = [each for each in whole if each.record.learned <= number]

    def stored(checkpoint: Checkpoint) -> Hashes:
        checkpoint.restore(loaded.trainer)
        inputs = [each.x for each in loaded.trainer.modules() if isinstance(each, Reservoir)]
        return row_hashes(torch.cat(inputs).numpy() if inputs else np.empty(0))

    own = np.setdiff1d(stored(whole[len(earlier)]), stored(earlier[-1]))
    return lambda x: torch.from_numpy(np.isin(row_hashes(x.numpy()), own))
