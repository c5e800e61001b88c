"""A run's results as people read them."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from typer import Exit

from cltool.cli.output import print_line, print_matrix, print_table
from cltool.cli.runtime import GATE_MISSED, tell
from cltool.data.names import some
from cltool.text import figure, verdict

if TYPE_CHECKING:
    from cltool.evaluation.class_scores import Baseline
    from cltool.evaluation.current import ClassFigures
    from cltool.evaluation.gates import Gate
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


def print_rare_class(rare: "ClassFigures", auc: float | None) -> None:
    print_figures({"AUC": auc, "precision": rare.precision, "recall": rare.recall}, bold=True)
    decided = (
        "where it is the most probable"
        if rare.threshold is None
        else f"from a probability of {rare.threshold:.3g} up"
    )
    print_line(
        f"Those are of '{rare.name}', which {rare.share:.1f}% of the rows have. It is predicted {decided}."
    )


def print_results(results: "Results") -> None:
    """On a rare class, a matrix of accuracies would only repeat the baseline."""
    if results.rare_class:
        print_rare_class(results.rare_class, results.auc)
        print_figures(
            {"ACC": results.acc, "forgetting": results.forgetting, "next": results.next}, results.baseline
        )
    else:
        _print_matrix_and_means(results)
    if results.test_only is not None:
        print_line(f"On the domains that are only tested on: {figure(results.test_only)}", bold=True)
    if results.estimated:
        print_line(f"Estimated from stand-ins: the current scores of {some(results.estimated, 4)}")
    if results.forgotten:
        print_line(f"Not counted, as forgotten: {some(results.forgotten)}")
    if results.generated_data:
        print_line("These figures are of generated look-alike data, and say nothing of the real data set.")
    steps = f"{results.steps:,} steps in " if results.steps else ""
    print_line(
        f"{results.method}, {results.learned} of {len(results.domains)} domains, "
        f"{steps}{results.train_seconds:.1f} s, "
        f"{results.parameters:,} parameters, {results.state_bytes / 1e6:.1f} MB of state"
    )
    print_line(f"Run: {results.run}")
    print_gates(results.gates)


def _print_matrix_and_means(results: "Results") -> None:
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


def print_gates(gates: Sequence["Gate"]) -> None:
    for gate in gates:
        print_line(_verdict(gate), tint="green" if gate.passed else "red")


def exit_if_missed(gates: Sequence["Gate"]) -> None:
    if missed := [gate for gate in gates if not gate.passed]:
        tell("\n".join(map(_verdict, missed)))
        if any(gate.name.startswith("default") for gate in missed):
            tell("If the data is right and the world has changed, repeat the update with --no-default-gates.")
        raise Exit(GATE_MISSED)


def _verdict(gate: "Gate") -> str:
    return f"Gate {verdict(vars(gate))}"
