"""scikit-learn's interface to a run on a table, which stays in memory until it is saved."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from cltool.config.presets import load_preset
from cltool.config.registry import find_method
from cltool.data.cache import held_stream
from cltool.data.names import tidy
from cltool.data.own.frame import Frame
from cltool.data.own.new_data import as_learned, reader_for
from cltool.data.settings import Dialect
from cltool.errors import InputError
from cltool.evaluation.gates import Limits
from cltool.evaluation.results import Results
from cltool.evaluation.scoring import decide
from cltool.neural.networks.decision import Answers
from cltool.neural.networks.network import Network
from cltool.neural.training.device import using_device
from cltool.progress import quietly
from cltool.runs.folder import Run
from cltool.runs.held import HeldRun
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.request import Request
from cltool.runs.results import summarise
from cltool.runs.training import run_training
from cltool.runs.updating import update_run
from cltool.schema import dotted

DOMAIN = "(domain)"


class _Fitted:
    """A run, and its model once it is needed. Only the run is pickled."""

    def __init__(self, run: HeldRun) -> None:
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.run,)

    @cached_property
    def loaded(self) -> LoadedRun:
        return LoadedRun(self.run, torch.device("cpu"))

    @cached_property
    def network(self) -> Network:
        """In float64 where that is cheap, so that a row's result does not depend on the rows beside it."""
        network = self.loaded.network
        return network if network.trained else deepcopy(network).double()

    def outputs(self, table: pd.DataFrame) -> Tensor:
        manifest, frame, predictor = self.loaded.manifest, Frame(table, "X"), self.loaded.predictor
        batches = reader_for(manifest, frame).read_inputs(frame, manifest, Dialect())
        encoded = (predictor.encoded(as_learned(x, manifest)) for _, x in batches)
        outputs = torch.cat([self.network.logits(x if self.network.trained else x.double()) for x in encoded])
        predictor.warn_if_truncated()
        return outputs


class _Continual(BaseEstimator):  # type: ignore[misc]
    role: ClassVar[str]
    """The stream's setting that names y."""
    method: str
    preset: str | Path
    settings: Mapping[str, Any] | None
    random_state: Any
    device: str
    _fitted: _Fitted

    def fit(self, X: Any, y: ArrayLike, domains: ArrayLike | None = None) -> Self:
        """Start afresh. `domains` names each row's, and they are learned in sorted order."""
        if self.__sklearn_is_fitted__():
            del self._fitted
        name, (table, y_checked) = getattr(y, "name", None), self._validated(X, y, reset=True)
        if not isinstance(name, str) or not name.strip() or name in table:
            name = "(y)" if "y" in table else "y"
        table, own = table.assign(**{name: y_checked}), {f"stream.{self.role}": name}
        if domains is not None:
            check_consistent_length(table, domains)
            table[DOMAIN], own["stream.domain"] = column_or_1d(domains), DOMAIN
        with self._running(self.device) as device:
            given = dotted(self.settings or {}) | own
            request = Request.of(load_preset(self.preset), find_method(self.method), given, with_stream=True)
            assert request.settings.stream
            with held_stream(request.settings.stream, Frame(table, "X")) as stream:
                info = request.info(self._seed(), stream)
                info = info.model_copy(update={"label_type": y_checked.dtype.name})
                run_training(run := HeldRun(), info, stream, device)
        return self._holding(run)

    def partial_fit(self, X: Any, y: ArrayLike) -> Self:
        """Learn one more domain."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        table, y = self._validated(X, y, reset=False)
        run = HeldRun.copy_of(
            self._fitted.run
        )  # so that a failure, or a copy of this estimator, loses nothing
        name = next(each.name for each in run.info().manifest.column_schemas() if each.is_predicted)
        with self._running(self.device) as device:
            frame = Frame(table.assign(**{name: y}), "X")
            update_run(LoadedRun(run, device), frame, None, Dialect(), Limits(None, None), False, None)
        return self._holding(run)

    @property
    def results_(self) -> Results:
        """On the rows of each domain that were held out for testing."""
        check_is_fitted(self)
        return summarise(self._fitted.run, [each.record for each in self._fitted.run.checkpoints()])

    def save(self, path: str | Path, force: bool = False) -> None:
        """As an ordinary run. Only `force` replaces one that is not an earlier state of this one."""
        check_is_fitted(self)
        self._fitted.run.write(Run(Path(path)), force)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Open a run on a table. It changes only when it is saved there."""
        run = HeldRun.copy_of(Run(Path(path)))
        info, columns = run.info(), run.info().manifest.column_schemas()
        if not any(column.kind == cls.role for column in columns):
            raise InputError(f"{path} is not a run on a table with a {cls.role}, which {cls.__name__} needs.")
        given = [key for key in (info.given.keys if info.given else ()) if key in info.settings]
        own = ("stream.label", "stream.target", "stream.domain")
        self = cls(
            method=info.method,
            preset=(info.given and info.given.extends) or "table",
            settings={key: info.settings[key] for key in given if key not in own} or None,
            random_state=info.seed,
        )
        self.n_features_in_ = len(names := [column.name for column in columns if not column.is_key])
        if names != _numbered(len(names)):
            self.feature_names_in_ = np.array(names, object)
        self._names = names
        return self._holding(run)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _holding(self, run: HeldRun) -> Self:
        self._fitted = _Fitted(run)
        return self

    def _seed(self) -> int:
        is_number = isinstance(self.random_state, int | np.integer)
        return int(self.random_state if is_number else check_random_state(self.random_state).randint(2**31))

    def _outputs(self, X: Any) -> Tensor:
        check_is_fitted(self)
        table = self._table(X, reset=False)
        with self._running("cpu"):
            return self._fitted.outputs(table)

    def _table(self, X: Any, reset: bool, fewest: int = 1) -> pd.DataFrame:
        """A DataFrame keeps its columns' kinds, and after `fit` they are found by name, as in any table."""
        is_named = isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)
        if is_named and not reset and hasattr(self, "feature_names_in_"):
            return X
        is_frame = isinstance(X, pd.DataFrame)
        checks = {"ensure_all_finite": "allow-nan", "ensure_min_samples": fewest, "dtype": np.float64}
        X = validate_data(self, X, reset=reset, skip_check_array=is_frame, **checks)
        if reset:
            self._names = list(X.columns) if is_named else _numbered(X.shape[1])
        return pd.DataFrame(X).set_axis(self._names, axis=1).reset_index(drop=True)

    def _validated(self, X: Any, y: ArrayLike, reset: bool) -> tuple[pd.DataFrame, NDArray[Any]]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table = self._table(X, reset, fewest=2)
        dtype = None if self.role == "label" else np.float64
        y = np.asarray(column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True))
        check_consistent_length(table, y)
        if self.role == "label":
            check_classification_targets(y)
            if untidy := [each for each in set(y.tolist()) if isinstance(each, str) and each != tidy(each)]:
                raise ValueError(
                    f"A run would spell the label {untidy[0]!r} as {tidy(untidy[0])!r}. Do so in y."
                )
        return table, y

    @contextmanager
    def _running(self, device: str) -> Iterator[torch.device]:
        try:
            with quietly(), using_device(device) as chosen:
                yield chosen
        except InputError as error:
            raise InvalidInput(str(error)) from None


class InvalidInput(InputError, ValueError):
    """An InputError, of the kind that scikit-learn expects."""


class ContinualClassifier(ClassifierMixin, _Continual):  # type: ignore[misc]
    """`settings` has the keys of --set, such as {"stream.text": "review"} with the preset text."""

    role = "label"
    classes_: NDArray[Any]

    def __init__(
        self,
        method: str = "ranpac",
        preset: str | Path = "table",
        settings: Mapping[str, Any] | None = None,
        random_state: Any = None,
        device: str = "auto",
    ) -> None:
        self.method, self.preset, self.settings = method, preset, settings
        self.random_state, self.device = random_state, device

    def partial_fit(self, X: Any, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn one more domain. A class may come with any. One of `classes` has probability 0 until then."""
        before = [self.classes_] if self.__sklearn_is_fitted__() else []
        super().partial_fit(X, y)
        self.classes_ = np.unique(
            np.concatenate([self._labels, *before, *([] if classes is None else [classes])])
        )
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        learned = self._answers(X).log_p.exp().numpy()
        p = np.zeros((len(learned), len(self.classes_)))
        p[:, self.classes_.searchsorted(self._labels)] = learned
        return p

    def predict(self, X: Any) -> NDArray[Any]:
        predicted = self._answers(X).predicted.numpy()
        return self._labels[predicted]

    def _answers(self, X: Any) -> Answers:
        outputs = self._outputs(X)
        return decide(self._fitted.loaded.decision(), outputs)

    def _holding(self, run: HeldRun) -> Self:
        info = run.info()
        self._labels = _labels(info.manifest_after([run.checkpoints()[-1].record]).classes, info.label_type)
        self.classes_ = np.sort(self._labels)
        return super()._holding(run)


class ContinualRegressor(RegressorMixin, _Continual):  # type: ignore[misc]
    """`settings` has the keys of --set, such as {"memory.size": 500}."""

    role = "target"

    def __init__(
        self,
        method: str = "udil-plus",
        preset: str | Path = "table",
        settings: Mapping[str, Any] | None = None,
        random_state: Any = None,
        device: str = "auto",
    ) -> None:
        self.method, self.preset, self.settings = method, preset, settings
        self.random_state, self.device = random_state, device

    def predict(self, X: Any) -> NDArray[np.float64]:
        outputs = self._outputs(X)
        return self._fitted.network.objective.decode(outputs).double().numpy()


def _numbered(count: int) -> list[str]:
    """The names of an array's columns."""
    return [f"x{number}" for number in range(count)]


def _labels(classes: list[str], label_type: str | None) -> NDArray[Any]:
    """A run's names of classes, in the type that y had. From a file, whole numbers are taken as such."""
    names = np.array(classes, object)
    if label_type == "bool":
        return np.array([name.lower() == "true" for name in classes])
    with suppress(ValueError, OverflowError):
        if label_type is None and names.astype(np.int64).astype(str).tolist() == classes:
            return names.astype(np.int64)
        if label_type and label_type.startswith(("int", "uint", "float")):
            return names.astype(label_type)
    return names.astype(str) if label_type and label_type.startswith("str") else names
