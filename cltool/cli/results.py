"""A run's results as people read them."""

from collections.abc import Mapping
from statistics import fmean
from typing import TYPE_CHECKING

from cltool.cli.heat_map import print_matrix
from cltool.cli.output import print_line, print_table
from cltool.data.names import some
from cltool.text import figure

if TYPE_CHECKING:
    from cltool.evaluation.class_scores import Baseline
    from cltool.evaluation.number_scores import NumberBaseline
    from cltool.evaluation.results import Results


def percent(value: float | None) -> str:
    return "undefined" if value is None else figure(value)


def print_figures(
    figures: Mapping[str, float | None],
    baseline: "Baseline | NumberBaseline | None" = None,
    bold: bool = False,
) -> None:
    parts = [f"{name} {percent(value)}" for name, value in figures.items()]
    match baseline and vars(baseline):
        case {"acc": acc, "prediction": constant}:
            parts.append(f"baseline ACC {percent(acc)} (always '{constant}')")
        case {"mae": mae, "prediction": constant}:
            parts.append(f"baseline MAE {percent(mae)} (always {constant:g})")
    print_line("   ".join(parts), bold=bold)


def print_results(results: "Results") -> None:
    target = results.target
    what, name = (f"MAE of '{target}'", "MAE") if target else ("accuracy (%)", "ACC")
    print_line(f"Test {what} on each domain (columns) after learning each domain (rows)")
    first = results.learned - len(results.matrix) + 1
    labels = [str(number) for number in range(first, results.learned + 1)]
    print_matrix(
        labels, results.matrix, [figure, "{:.2g}".format] if target else ["{:.1f}".format, "{:.0f}".format]
    )
    print_line()
    figures = {name: results.score, "forgetting": results.forgetting, "BWT": results.bwt, "FWT": results.fwt}
    if (validation := results.validation_mae if target else results.validation_acc) is not None:
        figures[f"validation {name}"] = validation
    print_figures(figures, bold=True)
    if results.baseline:
        more = {"RMSE": results.rmse, "R²": results.r2} if target else {"AUC": results.auc}
        print_figures(more | {"next": results.next}, results.baseline)
    if results.forgotten:
        print_line(f"Not counted, as forgotten: {some(results.forgotten)}")
    print_line(
        f"{results.method}, {results.learned} of {len(results.domains)} domains, "
        f"{results.steps:,} steps in {results.train_seconds:.1f} s, "
        f"{results.parameters:,} parameters, {results.state_bytes / 1e6:.1f} MB of state"
    )
    print_line(f"Run: {results.run}")


def print_coefficients(results: "Results") -> None:
    def spread(values: list[float]) -> str:
        return f"{fmean(values):.2f} ({min(values):.2f}-{max(values):.2f})"

    print_line("Coefficients at the end of each domain: mean (and range) over the old domains")
    print_table(
        ["domain", "name", "α distil memory", "β distil current", "γ replay labels"],
        (
            [str(row["domain"]), results.domains[row["domain"] - 1]]
            + [spread(row[name]) for name in ("alpha", "beta", "gamma")]
            for row in results.coefficients
        ),
        numbers=[0],
    )
