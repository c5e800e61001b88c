"""What a run stands for in the sweeps that it was part of. A sweep notes this in the run's sweep.json."""

from typing import Self

from pydantic import Field

from cltool.data.manifest import Stored
from cltool.storage.layout import ROLES
from cltool.storage.run import Run
from cltool.storage.sealed_json import sealed, unsealed


class GridCell(Stored):
    select: str | None
    """The metric that chooses the winner. By default it follows from the data."""
    repeats: int
    """How many runs each cell was to have: its seeds, times its orders."""


class Roles(Stored):
    """A grid is known by a checksum of what its cells have in common."""

    cell_of: dict[str, GridCell] = Field(default_factory=dict)
    rerun_of: dict[str, str] = Field(default_factory=dict)
    """By grid, the fingerprint of the winner that this run repeats on all training data."""
    is_untuned: bool = False
    """Whether a sweep without a grid asked for it."""
    fwt_scratch: float | None = None

    @classmethod
    def of(cls, run: Run) -> Self:
        if (data := run.store.read(ROLES)) is None:
            return cls()
        with unsealed(data, run.path / ROLES, "Delete it, and repeat the sweep.") as content:
            return cls.model_validate(content)

    def add_to(self, run: Run) -> None:
        stored = Roles.of(run)
        joined = Roles(
            cell_of=stored.cell_of | self.cell_of,
            rerun_of=stored.rerun_of | self.rerun_of,
            is_untuned=stored.is_untuned or self.is_untuned,
            fwt_scratch=stored.fwt_scratch if self.fwt_scratch is None else self.fwt_scratch,
        )
        if joined != stored:
            with run.writing(wait=True):
                run.store.write(ROLES, sealed(joined))
