"""Replaying a step as a CUDA graph, which spares the host from launching each small kernel."""

import logging
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Step = Callable[[Tensor], None]
"""Trains on the given rows of the current domain. All its effects are changes to tensors, in place."""

WARM_UP_STEPS = 3


class CudaRecorder:
    """All that talks to CUDA's capture machinery."""

    has_failed = False
    """Then no later domain tries again: before torch 2.14, each failed capture leaks a memory pool."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()

    def warm_up(self, step: Step, rows: Tensor) -> bool:
        """Take a real step on the stream that will be recorded. Returns whether it waited for the host."""
        self.stream.wait_stream(torch.cuda.current_stream())
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self.stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                step(rows)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(self.stream)
        return any("called a synchronizing" in str(warning.message) for warning in caught)

    def record(self, step: Step, rows: Tensor) -> Callable[[], None]:
        """Capture `step` on `rows`, without executing it, and return the function that replays it."""
        graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        random_state = generator.clone_state()
        try:
            # A failed capture leaves its stream current; the outer context puts that right.
            with torch.cuda.stream(self.stream), torch.cuda.graph(graph, stream=self.stream):
                step(rows)
        except RuntimeError:
            generator.graphsafe_set_state(random_state)  # it would otherwise stay in capture mode
            raise
        return graph.replay


class GraphedStep:
    """A step that runs eagerly until its shapes are steady and a few times more, and then as a graph.

    The warm-up steps are real ones, so nothing has to be restored, and the result is that of eager steps.
    """

    def __init__(
        self, step: Step, recorder: CudaRecorder, steady: Callable[[], bool], batch_size: int
    ) -> None:
        self.step, self.recorder, self.steady, self.batch_size = step, recorder, steady, batch_size
        self.calls = 0
        self.synchronises = False
        self.replay: Callable[[], None] | None = None

    def __call__(self, rows: Tensor) -> None:
        if len(rows) != self.batch_size or (not self.calls and not self.steady()):
            self.step(rows)
            return
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            self.synchronises = self.recorder.warm_up(self.step, rows)
            return
        if self.calls == WARM_UP_STEPS + 1:
            self.rows = rows.clone()  # a graph reads from fixed addresses
            self.replay = self._record()
        if self.replay:
            self.rows.copy_(rows)
            self.replay()
        else:
            self.step(rows)

    def _record(self) -> Callable[[], None] | None:
        cause = "it reads a value from the GPU"
        if not self.synchronises:
            try:
                return self.recorder.record(self.step, self.rows)
            except RuntimeError as error:
                cause, self.recorder.has_failed = str(error).partition("\n")[0], True
        log.warning("The step cannot be captured as a CUDA graph (%s). Taking slower eager steps.", cause)
        return None
