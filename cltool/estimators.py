"""This module offers scikit-learn estimators for tables. Each holds a run in memory until it is saved."""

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
from cltool.learners.registry import AUTO, require_applicable_settings
from cltool.model import Model
from cltool.progress import quietly
from cltool.runs.auto import MethodChoice
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.request import Request
from cltool.runs.results import RunScores, save_results
from cltool.runs.training import run_training
from cltool.runs.updating import UpdateOptions, update_run
from cltool.schema import dotted
from cltool.storage import migrate
from cltool.storage.reading import consistent_reader
from cltool.storage.run import Run
from cltool.storage.store import MemoryStore

log = logging.getLogger(__name__)

DOMAIN = "(domain)"
WEIGHT = "(weight)"
"""The arguments `domains` and `sample_weight` become table columns of these names, unless `domains` is a
named Series."""

migrate.allow_old_pickles()


class _Fitted:
    """This class holds the files of an estimator's run, and loads its model on first use. Only the files are
    pickled.
    """

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = migrate.unpickled_files(files) if isinstance(files, migrate.Pickled) else files

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.files,)

    def run(self) -> Run:
        """Return a copy of the run, so that a failed update changes neither this estimator nor its copies."""
        return Run(MemoryStore(dict(self.files)))

    @cached_property
    def model(self) -> Model:
        model = LoadedRun.open(self.run()).model_with_threshold()
        return replace(model, predictor=model.predictor.precise())


class _Continual(BaseEstimator):  # type: ignore[misc]
    """This base class holds all that the classifier and the regressor have in common."""

    role: ClassVar[ColumnKind]
    """The role says whether y is a class label or a numeric target, by the name of the stream's setting."""
    _fitted: _Fitted

    def __init__(
        self,
        method: str = AUTO,
        preset: str | Path = "table",
        settings: Mapping[str, Any] | None = None,
        random_state: Any = None,
        device: str = "auto",
    ) -> None:
        self.method = method
        self.preset = preset
        self.settings = settings
        self.random_state = random_state
        self.device = device

    def fit(
        self, X: Any, y: ArrayLike, domains: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train a new model on one or more domains in turn, discarding any earlier fit.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The inputs. A pandas, polars or Arrow frame may mix types, and an array must be numeric.
        y : array-like of shape (n_samples,)
            Each row's class for a classifier, or its numeric target for a regressor.
        domains : array-like of shape (n_samples,) or str, optional
            Each row's domain, such as its site or month, or one name for all rows. The domains are learned in
            sorted order, or in the order of an ordered Categorical. By default all rows are one domain.
        sample_weight : array-like of shape (n_samples,), optional
            How much each row counts in training and in the scores. Not every method can use weights, but the
            default one can.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from cltool import ContinualRegressor
        >>> X, y = [[kg] for kg in range(200)], [2.0 * kg for kg in range(200)]
        >>> model = ContinualRegressor(random_state=0).fit(X, y, domains=["north", "south"] * 100)
        >>> model.results_.domains
        ['north', 'south']
        """
        if self.__sklearn_is_fitted__():
            del self._fitted
        is_array = not hasattr(X, "columns") and not hasattr(X, "__arrow_c_stream__")
        table, y_checked = self._validated(X, y, reset=True)
        name = getattr(y, "name", None)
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
                run = Run(MemoryStore())
                run_training(run, info, stream, self.device)
        return self._fitted_to(run)

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        *,
        domains: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn one or more new domains, and keep what earlier calls have learned.

        Unlike `cltool.update`, this checks no gates and always learns the data. The first call works like
        `fit`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The inputs. A pandas, polars or Arrow frame may mix types, and an array must be numeric.
        y : array-like of shape (n_samples,)
            Each row's class for a classifier, or its numeric target for a regressor.
        domains : array-like of shape (n_samples,) or str, optional
            Each row's domain, such as its site or month, or one name for all rows. By default all rows are
            one new domain.
        sample_weight : array-like of shape (n_samples,), optional
            How much each row counts in training and in the scores. Not every method can use weights, but the
            default one can.

        Returns
        -------
        self
            The updated estimator.

        Examples
        --------
        >>> from cltool import ContinualRegressor
        >>> model = ContinualRegressor(random_state=0)
        >>> for site, first in [("north", 0), ("south", 1)]:
        ...     kgs = range(first, 200, 2)
        ...     model = model.partial_fit([[kg] for kg in kgs], [2.0 * kg for kg in kgs], domains=site)
        >>> model.results_.domains
        ['north', 'south']
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, domains, sample_weight)
        table, y = self._validated(X, y, reset=False)
        run = self._fitted.run()
        keys = _keys(run.manifest)
        table = _without_new_index_names(table, run.manifest)
        table = _with_domains(table.assign(**{keys[self.role]: y}), domains, keys.get("domain", DOMAIN))
        if sample_weight is not None:
            table[keys.get("weight", WEIGHT)] = _weights(sample_weight, table)
        added: dict[ColumnKind, str] = {"domain": DOMAIN, "weight": WEIGHT}
        extra_keys = {kind: name for kind, name in added.items() if kind not in keys and name in table}
        # If the labels change from numbers to text, or the reverse, they are probably old classes respelt.
        is_alike = isinstance(y[0], str) == isinstance(getattr(self, "classes_", y)[0], str)
        frame = Frame(table, "X", may_have_only_new_labels=is_alike, extra_keys=extra_keys)
        dialect = Dialect(absent=(WEIGHT,))  # without sample_weight, each row has the weight 1
        with _running():
            update_run(run, frame, UpdateOptions(dialect=dialect, always_learns=True), self.device)
        return self._fitted_to(run)

    @property
    def results_(self) -> Results:
        """Return the `Results`, with each domain's scores on the test rows that were held out from it."""
        check_is_fitted(self)
        return RunScores(self._fitted.run()).results

    def save(self, path: str | Path, force: bool = False) -> None:
        """Save the fitted model as a run folder, which `load` and all commands can open.

        Parameters
        ----------
        path : str or Path
            The folder to write. It may hold an earlier version of this same run.
        force : bool, default False
            Replace a different run that is already in `path`.

        Examples
        --------
        >>> import cltool
        >>> model = cltool.ContinualClassifier().fit([[1], [2], [8], [9]] * 30, [0, 0, 1, 1] * 30)
        >>> model.save("model")
        >>> cltool.inspect("model").method
        'blend'
        """
        check_is_fitted(self)
        saved = Run(path)
        self._fitted.run().copy_to(saved, force)
        save_results(saved)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Load a run that was trained on a table as a fitted estimator.

        The estimator holds a copy in memory. The folder changes only if `save` writes to it.

        Parameters
        ----------
        path : str or Path
            The folder of a run, as `save` or `cltool.train` writes it.

        Returns
        -------
        ContinualClassifier or ContinualRegressor
            A fitted estimator of the class on which this was called.

        Examples
        --------
        >>> from cltool import ContinualClassifier
        >>> ContinualClassifier().fit([[1], [2], [8], [9]] * 30, [0, 0, 1, 1] * 30).save("model")
        >>> ContinualClassifier.load("model").predict([[2], [8]]).tolist()
        [0, 1]
        """
        stored = _copy_in_memory(path)
        info = stored.info
        columns = stored.manifest_at(stored.head).column_schemas()
        if not any(column.kind == cls.role for column in columns):
            raise InputError(
                f"{path} is not a run on a table with a {cls.role}, which {cls.__name__} needs. "
                "Use ContinualClassifier for classes, and ContinualRegressor for a numeric target."
            )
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
        self.n_features_in_ = len(names)
        self._names = names
        if not is_array:
            self.feature_names_in_ = np.array(names, object)
        return self._fitted_to(stored)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fitted_to(self, run: Run) -> Self:
        """Make the in-memory `run` this estimator's fitted state, and return the estimator."""
        assert isinstance(run.store, MemoryStore)
        self._fitted = _Fitted(run.store.files)
        return self

    def _seed(self) -> int:
        is_number = isinstance(self.random_state, int | np.integer)
        return int(self.random_state if is_number else check_random_state(self.random_state).randint(2**31))

    def _predictions(self, X: Any, domains: ArrayLike | None) -> list[Any]:
        """Return the predictions for each batch of the rows."""
        check_is_fitted(self)
        table = self._table(X, reset=False)
        with _running():
            model = self._fitted.model
            if column := domain_column_name(model.manifest):
                table = _with_domains(table, domains, column)
            return [batch.predictions for batch in model.predict(Frame(table, "X"), Dialect())]

    def _table(self, X: Any, reset: bool, min_rows: int = 1) -> pd.DataFrame:
        """Validate X and return it as a DataFrame. After `fit`, a frame's columns are matched by name."""
        if hasattr(X, "__arrow_c_stream__") and not isinstance(X, pd.DataFrame):
            X = pa.table(X).to_pandas()
        is_named = isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)
        if is_named and not reset and hasattr(self, "feature_names_in_"):
            return X
        is_frame = isinstance(X, pd.DataFrame)
        checks = {"ensure_all_finite": "allow-nan", "ensure_min_samples": min_rows, "dtype": np.float64}
        X = validate_data(self, X, reset=reset, skip_check_array=is_frame, **checks)
        if reset:
            self._names = list(X.columns) if is_named else _numbered(X.shape[1])
        return pd.DataFrame(X).set_axis(self._names, axis=1).reset_index(drop=True)

    def _validated(self, X: Any, y: ArrayLike, reset: bool) -> tuple[pd.DataFrame, NDArray[Any]]:
        """Validate X and y as scikit-learn requires, and return them as a DataFrame and an array."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table = self._table(X, reset, min_rows=2)
        dtype = None if self.role == "label" else np.float64
        y = np.asarray(column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True))
        check_consistent_length(table, y)
        if self.role == "label":
            check_classification_targets(y)
            untidy = [label for label in set(y.tolist()) if isinstance(label, str) and label != tidy(label)]
            if untidy:
                raise ValueError(
                    f"The label {untidy[0]!r} would be stored as {tidy(untidy[0])!r}, so predictions would "
                    "not match it. Write it that way in y."
                )
        return table, y


class InvalidInput(InputError, ValueError):
    """This InputError is also a ValueError, which scikit-learn expects for invalid data."""


@contextmanager
def _running() -> Iterator[None]:
    """Hide progress bars, and raise any InputError as the ValueError that scikit-learn expects."""
    try:
        with quietly():
            yield
    except InputError as error:
        raise InvalidInput(str(error)) from None


class ContinualClassifier(ClassifierMixin, _Continual):  # type: ignore[misc]
    """This scikit-learn classifier learns from one domain after another without forgetting.

    A domain is a batch of rows such as one month or one site. The inputs may hold numbers, categories, dates,
    text and missing values. Nothing is written to disk before `save`.

    Parameters
    ----------
    method : str, default "auto"
        The continual learning method. `cltool.list_methods` names them. For most tables "auto" takes blend,
        an ensemble of boosted trees and linear models that replays synthetic rows.
    preset : str or Path, default "table"
        The name of a preset (a set of default settings), or a TOML file. Use "text" for columns of free text.
    settings : dict, optional
        Settings that override the preset's, such as ``{"stream.test_share": 0.1}``. `cltool.list_settings`
        describes them.
    random_state : int or RandomState, optional
        The seed of training. Pass an int for results that repeat.
    device : str, default "auto"
        Where a neural network computes: "cpu", "cuda" or "cuda:N". "auto" takes a GPU if one is usable.

    Attributes
    ----------
    results_ : Results
        Each domain's scores on the test rows that were held out from it.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray
        The names of the input columns, if X was a frame whose column names are all strings.
    classes_ : ndarray
        The class labels, sorted.

    Examples
    --------
    >>> import pandas as pd
    >>> from cltool import ContinualClassifier
    >>> march = pd.DataFrame({"kg": [1, 2, 8, 9] * 30, "heavy": ["no", "no", "yes", "yes"] * 30})
    >>> april = march.assign(kg=march.kg + 0.5)
    >>> model = ContinualClassifier(random_state=0).fit(march[["kg"]], march.heavy)
    >>> model.partial_fit(april[["kg"]], april.heavy).score(march[["kg"]], march.heavy)
    1.0
    """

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
        """Learn one or more new domains, and keep what earlier calls have learned.

        Any call may bring new classes. Unlike `cltool.update`, this checks no gates and always learns the
        data. The first call works like `fit`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The inputs. A pandas, polars or Arrow frame may mix types, and an array must be numeric.
        y : array-like of shape (n_samples,)
            Each row's class for a classifier, or its numeric target for a regressor.
        classes : array-like, optional
            Classes to list in `classes_` even if they have not occurred yet. Until it occurs, such a class
            has probability 0.
        domains : array-like of shape (n_samples,) or str, optional
            Each row's domain, such as its site or month, or one name for all rows. By default all rows are
            one new domain.
        sample_weight : array-like of shape (n_samples,), optional
            How much each row counts in training and in the scores. Not every method can use weights, but the
            default one can.

        Returns
        -------
        self
            The updated estimator.

        Examples
        --------
        >>> from cltool import ContinualClassifier
        >>> model = ContinualClassifier().partial_fit([[1], [5]] * 60, ["letter", "parcel"] * 60)
        >>> model.partial_fit([[6], [90]] * 60, ["parcel", "pallet"] * 60).classes_.tolist()
        ['letter', 'pallet', 'parcel']
        """
        announced = [
            *(self.classes_.tolist() if self.__sklearn_is_fitted__() else ()),
            *np.asarray(() if classes is None else classes).tolist(),
        ]
        super().partial_fit(X, y, domains=domains, sample_weight=sample_weight)
        return self._with_classes(self._fitted.run(), announced)

    def predict_proba(self, X: Any, domains: ArrayLike | None = None) -> NDArray[np.float64]:
        """Return the probability of each class for each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The inputs. A frame's columns are matched by name.
        domains : array-like of shape (n_samples,) or str, optional
            The site that each row comes from, if the model learned sites as its domains. The method blend
            then also uses the model that it keeps for that site.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, with the columns in the order of `classes_`.

        Examples
        --------
        >>> from cltool import ContinualClassifier
        >>> model = ContinualClassifier(random_state=0).fit([[1], [2], [8], [9]] * 30, [0, 0, 1, 1] * 30)
        >>> model.predict_proba([[2], [8]]).round().tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        learned = np.concatenate([batch.probabilities for batch in self._predictions(X, domains)])
        p = np.zeros((len(learned), len(self.classes_)))
        p[:, self.classes_.searchsorted(self._labels)] = learned
        return p

    def predict(self, X: Any, domains: ArrayLike | None = None) -> NDArray[Any]:
        """Predict the class of each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The inputs. A frame's columns are matched by name.
        domains : array-like of shape (n_samples,) or str, optional
            The site that each row comes from, if the model learned sites as its domains. The method blend
            then also uses the model that it keeps for that site.

        Returns
        -------
        ndarray of shape (n_samples,)
            The most probable class of each row, unless the settings train.aim or train.class_weights favour
            another.

        Examples
        --------
        >>> from cltool import ContinualClassifier
        >>> model = ContinualClassifier(random_state=0).fit([[1], [9]] * 60, ["light", "heavy"] * 60)
        >>> model.predict([[1], [9]]).tolist()
        ['light', 'heavy']
        """
        predicted = np.concatenate([batch.predicted for batch in self._predictions(X, domains)])
        return self._labels[predicted]

    def _fitted_to(self, run: Run) -> Self:
        return super()._fitted_to(run)._with_classes(run, [])

    def _with_classes(self, run: Run, announced: list[Any]) -> Self:
        """Set `classes_` to the run's learned classes together with those that `partial_fit` announced."""
        learned = run.manifest.classes
        labels = _typed(extended(learned, list(dict.fromkeys(map(str, announced)))), run.info.label_type)
        self._labels = labels[: len(learned)]
        self.classes_ = np.unique(labels)
        return self


class ContinualRegressor(RegressorMixin, _Continual):  # type: ignore[misc]
    """This scikit-learn regressor learns from one domain after another without forgetting.

    A domain is a batch of rows such as one month or one site. The inputs may hold numbers, categories, dates,
    text and missing values. Nothing is written to disk before `save`.

    Parameters
    ----------
    method : str, default "auto"
        The continual learning method. `cltool.list_methods` names them. For most tables "auto" takes blend,
        an ensemble of boosted trees and linear models that replays synthetic rows.
    preset : str or Path, default "table"
        The name of a preset (a set of default settings), or a TOML file. Use "text" for columns of free text.
    settings : dict, optional
        Settings that override the preset's, such as ``{"stream.test_share": 0.1}``. `cltool.list_settings`
        describes them.
    random_state : int or RandomState, optional
        The seed of training. Pass an int for results that repeat.
    device : str, default "auto"
        Where a neural network computes: "cpu", "cuda" or "cuda:N". "auto" takes a GPU if one is usable.

    Attributes
    ----------
    results_ : Results
        Each domain's scores on the test rows that were held out from it.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray
        The names of the input columns, if X was a frame whose column names are all strings.

    Examples
    --------
    >>> import pandas as pd
    >>> from cltool import ContinualRegressor
    >>> march = pd.DataFrame({"kg": range(0, 200, 2), "price": range(0, 400, 4)})
    >>> april = pd.DataFrame({"kg": range(1, 200, 2), "price": range(2, 400, 4)})
    >>> model = ContinualRegressor(random_state=0).fit(march[["kg"]], march.price)
    >>> model.partial_fit(april[["kg"]], april.price).score(march[["kg"]], march.price) > 0.95
    True
    """

    role = "target"

    def predict(self, X: Any, domains: ArrayLike | None = None) -> NDArray[np.float64]:
        """Predict the numeric target of each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The inputs. A frame's columns are matched by name.
        domains : array-like of shape (n_samples,) or str, optional
            The site that each row comes from, if the model learned sites as its domains. The method blend
            then also uses the model that it keeps for that site.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted values.

        Examples
        --------
        >>> from cltool import ContinualRegressor
        >>> model = ContinualRegressor(random_state=0).fit([[1], [9]] * 60, [10.0, 90.0] * 60)
        >>> model.predict([[1], [9]]).round(-1).tolist()
        [10.0, 90.0]
        """
        return np.concatenate([batch.values for batch in self._predictions(X, domains)])


@consistent_reader
def _copy_in_memory(path: str | Path) -> Run:
    """Verify the run in a folder, and return a copy of it in memory."""
    stored = Run.existing(path)
    stored.verify()
    stored.head  # noqa: B018 (a run that has learned nothing is refused under its own name)
    return Run.in_memory(stored)


def _keys(manifest: Manifest) -> dict[ColumnKind, str]:
    """Return the names of the columns that are not inputs, such as the
    label and the weight, by their kind.
    """
    return {column.kind: column.name for column in manifest.column_schemas() if column.is_key}


def _without_new_index_names(table: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """Remove the names of the index levels that are not among the run's columns.

    The table reader takes a named index for a column, which an update would learn as a new input.
    """
    columns = [column.name for column in manifest.column_schemas()]
    known = find_columns(columns, map(str, table.index.names))
    return table.rename_axis([name if str(name) in known else None for name in table.index.names])


def _domains(domains: Any, table: pd.DataFrame) -> Any:
    """Return each row's domain. A single name applies to all rows, and a Categorical keeps its order."""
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
    """Return the name for the column of domains: that of their Series, so that `predict` can find it in a
    frame.

    If X already has that same column, it stays an input, and its copy is named `NAME (domain)`.
    """
    name = getattr(domains, "name", None)
    if not isinstance(name, str) or not name.strip() or name == target:
        return DOMAIN
    if not find_columns([tidy(str(each)) for each in table], [name]):
        return name
    is_same = name in table and table[name].astype(object).equals(pd.Series(values, table.index, object))
    return f"{name} {DOMAIN}" if is_same else DOMAIN


def _with_domains(table: pd.DataFrame, domains: ArrayLike | None, column: str) -> pd.DataFrame:
    """Return the table with each row's domain in `column`, taken from `domains` or from an input column."""
    if domains is not None:
        return table.assign(**{column: _domains(domains, table)})
    original = column.removesuffix(f" {DOMAIN}")
    return table.assign(**{column: table[original]}) if original in table else table


def _weights(sample_weight: Any, table: pd.DataFrame) -> NDArray[np.float64]:
    """Return `sample_weight` as one number for each row. The table reader checks the values later."""
    weights = np.full(len(table), sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (len(table),):
        raise ValueError(
            f"sample_weight has the shape {weights.shape}, but X has {len(table)} rows. "
            "Give one weight for each row."
        )
    return weights


def _require_effect(request: Request, is_chosen: bool) -> None:
    """Refuse settings that have no effect on the chosen method.

    Under `auto` this only warns, since a parameter search passes the same settings to every method.
    """
    try:
        require_applicable_settings(find_method(request.method), request.given.keys)
    except Unsuited as error:
        if is_chosen:
            raise
        log.warning("%s", error)


def _numbered(count: int) -> list[str]:
    """Return the names x0, x1, ... for the columns of an array."""
    return [f"x{number}" for number in range(count)]


def _typed(classes: Sequence[str], label_type: str | None) -> NDArray[Any]:
    """Convert a run's class names back to the dtype that y first had, or else to one that holds them all."""
    values = np.array([loose(name) for name in classes], object)
    if label_type == "bool" and set(values) <= {"0", "1"}:
        return values == "1"
    is_numeric = (label_type or "").startswith(("bool", "int", "uint", "float"))
    candidates = [label_type, "int64", "float64"] if is_numeric else []
    if not label_type:  # the labels came from a file, and not from an estimator
        candidates = ["int64"]
    for dtype in candidates:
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
