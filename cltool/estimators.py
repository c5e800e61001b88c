"""scikit-learn's interface to a run on a table, which stays in memory until it is saved."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cltool.config.presets import load_preset
from cltool.config.registry import find_method
from cltool.data.alignment import extended
from cltool.data.cache import held_stream
from cltool.data.manifest import ColumnKind, Manifest
from cltool.data.names import loose, tidy
from cltool.data.own.frame import Frame
from cltool.data.settings import Dialect
from cltool.data.sites import domain_column_name
from cltool.data.tables.header import find_columns
from cltool.errors import InputError, Unsuited
from cltool.evaluation.results import Results
from cltool.learners.registry import AUTO, require_effect
from cltool.model import Model
from cltool.progress import quietly
from cltool.runs.auto import MethodChoice
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.request import Request
from cltool.runs.results import RunScores, save_results
from cltool.runs.training import run_training
from cltool.runs.updating import Terms, update_run
from cltool.schema import dotted
from cltool.storage import migrate
from cltool.storage.reading import consistent_reader
from cltool.storage.run import Run
from cltool.storage.store import MemoryStore

log = logging.getLogger(__name__)

DOMAIN = "(domain)"
WEIGHT = "(weight)"
"""These name the columns that `domains` and `sample_weight` become. `domains` may bring a name of its own."""

migrate.allow_old_pickles()


class _Fitted:
    """A run's files, and its model once that is needed. Only the files are pickled."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = migrate.unpickled_files(files) if isinstance(files, migrate.Pickled) else files

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.files,)

    def run(self) -> Run:
        """A copy, so that a failure, or another copy of the estimator, loses nothing."""
        return Run(MemoryStore(dict(self.files)))

    @cached_property
    def model(self) -> Model:
        model = LoadedRun.open(self.run()).deciding()
        return replace(model, predictor=model.predictor.precise())


class _Continual(BaseEstimator):  # type: ignore[misc]
    role: ClassVar[ColumnKind]
    """The stream's setting that names y."""
    _fitted: _Fitted

    def __init__(
        self,
        method: str = AUTO,
        preset: str | Path = "table",
        settings: Mapping[str, Any] | None = None,
        random_state: Any = None,
        device: str = "auto",
    ) -> None:
        self.method, self.preset, self.settings = method, preset, settings
        self.random_state, self.device = random_state, device

    def fit(
        self, X: Any, y: ArrayLike, domains: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Start afresh. `domains` names each row's domain, and `sample_weight` says how much it counts.

        The domains are learned in sorted order, or in that of an ordered Categorical.
        """
        if self.__sklearn_is_fitted__():
            del self._fitted
        is_array = not hasattr(X, "columns") and not hasattr(X, "__arrow_c_stream__")
        name, (table, y_checked) = getattr(y, "name", None), self._validated(X, y, reset=True)
        if not isinstance(name, str) or not name.strip() or name in table:
            name = "(y)" if "y" in table else "y"
        kinds: dict[str, Any] = {"stream.numeric": list(table)} if is_array else {}
        roles = {f"stream.{self.role}": name}
        table = table.assign(**{name: y_checked})
        if domains is not None:
            values = _domains(domains, table)
            roles["stream.domain"] = _name_for(domains, values, table, name)
            table[roles["stream.domain"]] = values
        if sample_weight is not None:
            roles["stream.weight"] = WEIGHT
            table[WEIGHT] = _weights(sample_weight, table)
        with _running():
            given = kinds | dotted(self.settings or {}) | roles
            choice = MethodChoice(self.method, load_preset(self.preset), given, with_stream=True)
            reading = choice.provisional_request().settings.stream
            assert reading
            with held_stream(reading, Frame(table, "X")) as stream:
                request = choice.request_for(stream.manifest)
                _require_effect(request, is_chosen=not choice.is_auto)
                info = request.info(self._seed(), stream).changed(label_type=y_checked.dtype.name)
                run_training(run := Run(MemoryStore()), info, stream, self.device)
        return self._holding(run)

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        *,
        domains: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn one more domain, or one for each value of `domains`, with no gate."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, domains, sample_weight)
        table, y = self._validated(X, y, reset=False)
        run = self._fitted.run()
        keys = _keys(run.manifest)
        table = _with_domains(table.assign(**{keys[self.role]: y}), domains, keys.get("domain", DOMAIN))
        if sample_weight is not None:
            table[keys.get("weight", WEIGHT)] = _weights(sample_weight, table)
        added: dict[ColumnKind, str] = {"domain": DOMAIN, "weight": WEIGHT}
        extra_keys = {kind: name for kind, name in added.items() if kind not in keys and name in table}
        # Names after numbers, or the reverse, are old classes in another spelling.
        is_alike = isinstance(y[0], str) == isinstance(getattr(self, "classes_", y)[0], str)
        frame = Frame(table, "X", may_have_only_new_labels=is_alike, extra_keys=extra_keys)
        dialect = Dialect(absent=(WEIGHT,))  # without sample_weight, each row has the weight 1
        with _running():
            update_run(run, frame, Terms(dialect=dialect, always_learns=True), self.device)
        return self._holding(run)

    @property
    def results_(self) -> Results:
        """On the rows of each domain that were held out when it was scored."""
        check_is_fitted(self)
        return RunScores(self._fitted.run()).results

    def save(self, path: str | Path, force: bool = False) -> None:
        """As an ordinary run. Only `force` replaces one that is not an earlier state of this one."""
        check_is_fitted(self)
        self._fitted.run().copy_to(saved := Run(path), force)
        save_results(saved)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Open a run on a table. It changes only when it is saved there."""
        stored = _copy_in_memory(path)
        info, columns = stored.info, stored.manifest_at(stored.head).column_schemas()
        if not any(column.kind == cls.role for column in columns):
            raise InputError(f"{path} is not a run on a table with a {cls.role}, which {cls.__name__} needs.")
        given = [key for key in (info.given.keys if info.given else ()) if key in info.settings]
        names = [column.name for column in columns if not column.is_key]
        is_array = names == _numbered(len(names))
        own = ("stream.label", "stream.target", "stream.domain", *(["stream.numeric"] if is_array else []))
        own += ("stream.weight",) if info.settings.get("stream.weight") == WEIGHT else ()
        self = cls(
            method=info.method,
            preset=(info.given and info.given.extends) or "table",
            settings={key: info.settings[key] for key in given if key not in own} or None,
            random_state=info.seed,
        )
        self.n_features_in_, self._names = len(names), names
        if not is_array:
            self.feature_names_in_ = np.array(names, object)
        return self._holding(stored)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _holding(self, run: Run) -> Self:
        assert isinstance(run.store, MemoryStore)
        self._fitted = _Fitted(run.store.files)
        return self

    def _seed(self) -> int:
        is_number = isinstance(self.random_state, int | np.integer)
        return int(self.random_state if is_number else check_random_state(self.random_state).randint(2**31))

    def _answers(self, X: Any, domains: ArrayLike | None) -> list[Any]:
        """Return the predictions for each batch of the rows."""
        check_is_fitted(self)
        table = self._table(X, reset=False)
        with _running():
            model = self._fitted.model
            if column := domain_column_name(model.manifest):
                table = _with_domains(table, domains, column)
            return [batch.answers for batch in model.predict(Frame(table, "X"), Dialect())]

    def _table(self, X: Any, reset: bool, fewest: int = 1) -> pd.DataFrame:
        """A frame keeps its columns' kinds, and after `fit` they are found by name, as in any table."""
        if hasattr(X, "__arrow_c_stream__") and not isinstance(X, pd.DataFrame):
            X = pa.table(X).to_pandas()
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
            if untidy := [
                label for label in set(y.tolist()) if isinstance(label, str) and label != tidy(label)
            ]:
                raise ValueError(
                    f"A run would spell the label {untidy[0]!r} as {tidy(untidy[0])!r}. Do so in y."
                )
        return table, y


class InvalidInput(InputError, ValueError):
    """An InputError, of the kind that scikit-learn expects."""


@contextmanager
def _running() -> Iterator[None]:
    try:
        with quietly():
            yield
    except InputError as error:
        raise InvalidInput(str(error)) from None


class ContinualClassifier(ClassifierMixin, _Continual):  # type: ignore[misc]
    """`settings` has the keys of --set, such as {"stream.text": "review"} with the preset text."""

    role = "label"
    classes_: NDArray[Any]

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        *,
        domains: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn more domains. A class may come with any. One of `classes` has probability 0 until then."""
        announced = [
            *(self.classes_.tolist() if self.__sklearn_is_fitted__() else ()),
            *np.asarray(() if classes is None else classes).tolist(),
        ]
        super().partial_fit(X, y, domains=domains, sample_weight=sample_weight)
        return self._with_classes(self._fitted.run(), announced)

    def predict_proba(self, X: Any, domains: ArrayLike | None = None) -> NDArray[np.float64]:
        """Return each class's probability. `domains` names each row's site, where that is known."""
        learned = np.concatenate([answers.probabilities for answers in self._answers(X, domains)])
        p = np.zeros((len(learned), len(self.classes_)))
        p[:, self.classes_.searchsorted(self._labels)] = learned
        return p

    def predict(self, X: Any, domains: ArrayLike | None = None) -> NDArray[Any]:
        """Return each row's class. `domains` names its site, where that is known."""
        predicted = np.concatenate([answers.predicted for answers in self._answers(X, domains)])
        return self._labels[predicted]

    def _holding(self, run: Run) -> Self:
        return super()._holding(run)._with_classes(run, [])

    def _with_classes(self, run: Run, announced: list[Any]) -> Self:
        learned = run.manifest.classes
        labels = _typed(extended(learned, list(dict.fromkeys(map(str, announced)))), run.info.label_type)
        self._labels, self.classes_ = labels[: len(learned)], np.unique(labels)
        return self


class ContinualRegressor(RegressorMixin, _Continual):  # type: ignore[misc]
    """`settings` has the keys of --set, such as {"stream.test_share": 0.1}."""

    role = "target"

    def predict(self, X: Any, domains: ArrayLike | None = None) -> NDArray[np.float64]:
        """Return each row's number. `domains` names its site, where that is known."""
        return np.concatenate([answers.values for answers in self._answers(X, domains)])


@consistent_reader
def _copy_in_memory(path: str | Path) -> Run:
    stored = Run.existing(path)
    stored.verify()
    stored.head  # noqa: B018 (a run that has learned nothing is refused under its own name)
    return Run.in_memory(stored)


def _keys(manifest: Manifest) -> dict[ColumnKind, str]:
    """Return the names of the columns that are no inputs, by their kinds."""
    return {column.kind: column.name for column in manifest.column_schemas() if column.is_key}


def _domains(domains: Any, table: pd.DataFrame) -> Any:
    """Return a value for each row. A single name holds for all rows, and a Categorical keeps its order."""
    if np.isscalar(domains):
        domains = [domains] * len(table)
    if hasattr(domains, "to_pandas"):
        domains = domains.to_pandas()
    if isinstance(getattr(domains, "dtype", None), pd.CategoricalDtype):
        values: Any = pd.Categorical(domains)
    else:  # NumPy would turn a list's None and NaN into names
        values = column_or_1d(np.array(domains, object) if isinstance(domains, list | tuple) else domains)
    check_consistent_length(table, values)
    return values


def _name_for(domains: Any, values: Any, table: pd.DataFrame, target: str) -> str:
    """Name the column of domains after their Series, so that a later frame can hold it.

    If X has that very column, it stays an input, and its copy is named `NAME (domain)`.
    """
    name = getattr(domains, "name", None)
    if not isinstance(name, str) or not name.strip() or name == target:
        return DOMAIN
    if not find_columns([tidy(str(each)) for each in table], [name]):
        return name
    is_same = name in table and table[name].astype(object).equals(pd.Series(values, table.index, object))
    return f"{name} {DOMAIN}" if is_same else DOMAIN


def _with_domains(table: pd.DataFrame, domains: ArrayLike | None, column: str) -> pd.DataFrame:
    """Return the table with `domains` in that column, or else with the input that the column copies."""
    if domains is not None:
        return table.assign(**{column: _domains(domains, table)})
    original = column.removesuffix(f" {DOMAIN}")
    return table.assign(**{column: table[original]}) if original in table else table


def _weights(sample_weight: Any, table: pd.DataFrame) -> NDArray[np.float64]:
    """Check that there is one number for each row. The table's reader checks their values."""
    weights = np.full(len(table), sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (len(table),):
        raise ValueError(f"sample_weight has the shape {weights.shape}, and X has {len(table)} rows.")
    return weights


def _require_effect(request: Request, is_chosen: bool) -> None:
    """A search passes the same settings to all methods, so `auto` only warns of a network's."""
    try:
        require_effect(find_method(request.method), request.given.keys)
    except Unsuited as error:
        if is_chosen:
            raise
        log.warning("%s", error)


def _numbered(count: int) -> list[str]:
    """The names of an array's columns."""
    return [f"x{number}" for number in range(count)]


def _typed(classes: Sequence[str], label_type: str | None) -> NDArray[Any]:
    """A run's names of classes, in the type that y first had, or else in one that holds them all."""
    values = np.array([loose(name) for name in classes], object)
    if label_type == "bool" and set(values) <= {"0", "1"}:
        return values == "1"
    is_numeric = (label_type or "").startswith(("bool", "int", "uint", "float"))
    for dtype in (label_type, "int64", "float64") if is_numeric else () if label_type else ("int64",):
        with suppress(ValueError, OverflowError):
            numbers = values.astype(dtype)
            is_faithful = (
                np.allclose(numbers, values.astype(float))
                if is_numeric
                else numbers.astype(str).tolist() == list(classes)
            )
            if dtype != "bool" and is_faithful:
                return numbers
    return np.array(classes, str if (label_type or "").startswith("str") else object)
