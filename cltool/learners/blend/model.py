"""The model as it predicts: the pooled model, mixed for each row with the expert of the row's site."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import positions
from cltool.data.manifest import Inputs
from cltool.learners.base import Predictor
from cltool.learners.blend import selection
from cltool.learners.blend.ensemble import Ensemble
from cltool.learners.blend.routing import NOWHERE, Route, Router
from cltool.learners.rows import Floats, flat, site_index
from cltool.learners.summarising import Summarised

if TYPE_CHECKING:
    from cltool.onnx_graph import Graph

MIN_PROBABILITY = 1e-30
"""That of a class which no member knows, so that its logit is finite."""
SEQUENCE_TRUST = 0.5
"""In a sequence, a domain that is found by its inputs may be a site that came as a file, or only last year's
month. Half its weight keeps most of the gain on the first, and costs under 1% on the second."""
MIN_ROUTED_ROWS = 50
"""The support of a smaller domain is too vague to find it by."""
MAX_ROUTED_GROUPS = 64
"""Of more domains, only the newest can be found by their inputs. This bounds the cost of a prediction."""


class Model(Predictor):
    """It reads a summary only when a row needs it."""

    is_calibrated = True

    def __init__(
        self,
        pooled: Ensemble,
        summaries: Sequence[Summarised],
        classes: list[str],
        is_sequence: bool,
        class_bias: NDArray[np.float64] | None = None,
    ) -> None:
        self.pooled = pooled
        self.summaries = summaries
        self.classes = classes
        self.is_sequence = is_sequence
        self.class_bias = class_bias
        self._sites = selection.by_site(summaries)
        self._routes: dict[str | int, Route | None] = {}
        self._router: tuple[Inputs, Router] | None = None

    def __call__(self, x: NDArray[Any], inputs: Inputs, task: int | None = None) -> NDArray[np.float64]:
        x = flat(x)
        pooled = self.pooled.predict(x, inputs, self.classes)
        predictions = np.clip(pooled, *self.pooled.bounds)
        for route, rows, _ in self._routed(x, inputs):
            own = route.expert.predict(x[rows], inputs, self.classes)
            predictions[rows] = np.clip(route.mixed(pooled[rows], own) + route.offset, *route.bounds)
        return np.log(np.maximum(predictions, MIN_PROBABILITY)) if self.classes else predictions[:, 0]

    def effects(self, x: NDArray[Any], inputs: Inputs, labels: NDArray[np.intp]) -> NDArray[np.float64]:
        """The level of a row's site is the effect of the column that told the site."""
        x = flat(x)
        outputs = labels if self.classes else np.zeros(len(x), np.intp)
        average = self.pooled.average(self.classes)
        effects = self.pooled.effects(x, inputs, self.classes, outputs).astype(np.float64)
        for route, rows, telling_value in self._routed(x, inputs):
            own = route.expert.effects(x[rows], inputs, self.classes, outputs[rows])
            effects[rows] = route.mixed(effects[rows], own)
            level = route.mixed(average, route.expert.average(self.classes)) + route.offset
            effects[rows, telling_value] += (level - average)[outputs[rows]]
        if not self.classes:
            # What clipping took off a prediction is taken off its effects, by their sizes.
            clipped = self(x, inputs) - average[0] - effects.sum(axis=1)
            sizes = np.abs(effects)
            effects += clipped[:, None] * sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)
        return effects

    def onnx_nodes(self, graph: "Graph", x: str, inputs: Inputs) -> str:
        from cltool.learners.blend.onnx_nodes import model_nodes

        index = site_index(inputs)
        names = [] if index is None else (inputs.columns or [])[index].categories or []
        router = self._router_for(inputs)
        named = [self._named_route(name) for name in names]
        found = {number: self._found_route(number) for number in router.telling_values}
        routes = {id(route): route for route in [*named, *found.values()] if route}
        numbers = {key: number for number, key in enumerate(routes)}
        predictions = model_nodes(
            graph,
            x,
            inputs,
            self.pooled,
            self.classes,
            list(routes.values()),
            [numbers.get(id(route), NOWHERE) for route in named],
            router,
            {site: numbers[id(route)] for site, route in found.items() if route},
        )
        predictions = graph.cast(predictions, np.float32)
        if self.classes:
            return graph.op("Log", graph.op("Max", predictions, np.float32(MIN_PROBABILITY)))
        return graph.op("Squeeze", predictions, np.array([1]))

    def _routed(self, x: Floats, inputs: Inputs) -> Iterator[tuple[Route, NDArray[np.intp], int]]:
        """Yield each route that some rows take, these rows, and the position of the value that decided it."""
        is_open = np.ones(len(x), bool)
        if (index := site_index(inputs)) is not None:
            names = (inputs.columns or [])[index].categories or []
            for code, rows in _grouped(np.where(x[:, index] < len(names), x[:, index], NOWHERE)):
                if route := self._named_route(names[code]):
                    is_open[rows] = False
                    yield route, rows, index
        if is_open.any():
            router = self._router_for(inputs)
            open_rows = np.flatnonzero(is_open)
            for number, rows in _grouped(router(x[open_rows])):
                if route := self._found_route(number):
                    yield route, open_rows[rows], router.telling_values[number]

    def _named_route(self, site: str) -> Route | None:
        if site not in self._routes:
            group = self._sites.get(site)
            if group is None and (alike := positions([site], list(self._sites))[0]) >= 0:
                group = list(self._sites.values())[alike]
            self._routes[site] = Route.of(selection.in_order(group or []), self.pooled, self.classes)
        return self._routes[site]

    def _found_route(self, number: int) -> Route | None:
        if not self.is_sequence and (site := self._groups[number][0].site) is not None:
            return self._named_route(site)
        if number not in self._routes:
            route = Route.of(self._groups[number], self.pooled, self.classes)
            self._routes[number] = route and route.scaled(SEQUENCE_TRUST if self.is_sequence else 1)
        return self._routes[number]

    @cached_property
    def _groups(self) -> list[list[Summarised]]:
        summaries = self.summaries[-MAX_ROUTED_GROUPS:] if self.is_sequence else self.summaries
        groups = selection.groups(summaries, self.is_sequence)[:MAX_ROUTED_GROUPS]
        return [group for group in groups if sum(each.rows for each in group) >= MIN_ROUTED_ROWS]

    def _router_for(self, inputs: Inputs) -> Router:
        if self._router is None or self._router[0] != inputs:
            sites = [[each.synthetic_rows for each in group if each.synthetic_rows] for group in self._groups]
            self._router = inputs, Router.of(sites, inputs, self.is_sequence)
        return self._router[1]


def _grouped(codes: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yield each code but NOWHERE, with the positions at which it stands."""
    order = np.argsort(codes, kind="stable")
    found, starts = np.unique(codes[order], return_index=True)
    for code, rows in zip(found, np.split(order, starts[1:]), strict=False):
        if code >= 0:
            yield int(code), rows
