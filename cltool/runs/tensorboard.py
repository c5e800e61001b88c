"""A run's curves for TensorBoard. They come from its records, so they are whole after any break."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from time import time

from cltool.errors import InputError
from cltool.evaluation.metrics import mean_of_known
from cltool.evaluation.targets import target_of
from cltool.extras import optional
from cltool.runs.history import mean_score
from cltool.storage.records import Record
from cltool.storage.run import Run

SUFFIX = ".cltool"


def log_folder(given: str | Path | None) -> Path | None:
    """Check the user's --tensorboard, before any work is done."""
    if given is None:
        return None
    optional("tensorboard", "tensorboard", "--tensorboard")
    if (folder := Path(given).resolve()).is_file():
        raise InputError(f"--tensorboard {given} is a file. It takes a folder.")
    return folder


class Board:
    """A subfolder of `logs` under the run's name, in place of any earlier one. Without `logs`, nothing."""

    def __init__(self, logs: Path | None, run: Run) -> None:
        self.folder, self.shown = logs and logs / run.path.resolve().name, 1
        self.score = target_of(run.info.manifest).metric
        for file in self.folder.glob(f"events.*{SUFFIX}") if self.folder else ():
            file.unlink()

    def show(self, records: Sequence[Record]) -> None:
        """Add those of all the run's `records` that are not there yet."""
        if not self.folder or len(records) <= self.shown:
            return
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        with closing(EventFileWriter(str(self.folder), filename_suffix=SUFFIX)) as writer:
            ends = accumulate(record.steps for record in records)
            for record, end in list(zip(records, ends, strict=True))[self.shown :]:
                for tag, value, step in self._points(record, end - record.steps):
                    summary = {"value": [{"tag": tag, "simple_value": value}]}
                    writer.add_event(Event(wall_time=time(), step=step, summary=summary))
        self.shown = len(records)

    def _points(self, record: Record, steps_before: int) -> Iterator[tuple[str, float, int]]:
        """The loss is set against steps, and all else against domains learned."""
        for number, loss in enumerate(record.losses, 1):
            yield "loss", loss, steps_before + number * record.steps // len(record.losses)
        values = {
            self.score: mean_score(record),
            f"validation_{self.score}": mean_of_known(record.validation),
        }
        values |= {f"{self.score}_by_domain/{n}": value for n, value in enumerate(record.matrix_row, 1)}
        if coefficients := record.details.get("coefficients"):
            values |= {
                f"coefficients/{name}": fmean(coefficients[name]) for name in ("alpha", "beta", "gamma")
            }
        for tag, value in values.items():
            if value is not None:
                yield tag, value, record.learned
