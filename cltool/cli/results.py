"""Print a run's scores and gates as text."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from typer import Exit

from cltool.cli.output import print_line, print_matrix, print_table
from cltool.cli.runtime import GATE_MISSED, tell
from cltool.data.names import some
from cltool.evaluation.verdicts import verdict
from cltool.text import figure

if TYPE_CHECKING:
    from cltool.evaluation.class_scores import Baseline
    from cltool.evaluation.current import ClassFigures
    from cltool.evaluation.gates import Gate
    from cltool.evaluation.number_scores import NumberBaseline
    from cltool.evaluation.results import MeanScores, Results

MAX_DOMAINS = 24
"""The table of each domain's last score shows at most this many domains, so that it fits on a screen."""


def percent(value: float | None) -> str:
    """Format a score for printing, or return "undefined" for None."""
    return "undefined" if value is None else figure(value)


def print_figures(
    figures: Mapping[str, float | None],
    baseline: "Baseline | NumberBaseline | None" = None,
    bold: bool = False,
) -> None:
    """Print named scores on one line, followed by that of the best constant prediction, if it is given."""
    texts = _formatted(figures)
    match baseline and vars(baseline):
        case {"acc": acc, "prediction": constant}:
            texts.append(f"baseline ACC {percent(acc)} (always '{constant}')")
        case {"mae": mae, "prediction": constant}:
            texts.append(f"baseline MAE {percent(mae)} (always {constant:g})")
    print_line("   ".join(texts), bold=bold)


def print_rare_class(rare: "ClassFigures", auc: float | None) -> None:
    """Print the precision and recall of the rare class, and the rule by which it is predicted."""
    decided = "where it is the most probable"
    if rare.threshold is not None:
        decided = f"from a probability of {rare.threshold:.3g} up"
    if rare.share is None:
        print_line(f"'{rare.name}' is predicted {decided}.")
        return
    print_figures({"AUC": auc, "precision": rare.precision, "recall": rare.recall}, bold=True)
    print_line(
        f"Precision and recall are of '{rare.name}', which {rare.share:.1f}% of the rows have. "
        f"It is predicted {decided}."
    )


def print_results(results: "Results") -> None:
    """Print a run's measured scores, the most important first, and then its size, folder and gates."""
    if results.cut_by_time and (upcoming := results.next_period):
        count = len(upcoming.domains)
        periods = (
            f"'{upcoming.domains[0]}' before it was" if count == 1 else f"{count} periods, each before it was"
        )
        _print_means(f"Next period ({periods} learned)", upcoming, results)
    if results.score is not None:
        _print_on_all_domains(results)
    elif results.newest or any(score is not None for score in results.last_scores):
        _print_last_scores(results)
    else:
        print_line("This model has no score yet. `eval RUN DATA` or the next update measures one.")
        if results.rare_class:
            print_rare_class(results.rare_class, None)
    if results.test_only is not None:
        print_line(f"On the domains that are only tested on: {figure(results.test_only)}", bold=True)
    if results.forgotten:
        print_line(f"Not counted, as forgotten: {some(results.forgotten)}")
    if results.generated_data:
        print_line("These figures are of generated look-alike data, and say nothing of the real data set.")
    if results.stream_departures:
        from cltool.config.departures import departures_in_words  # which --help does without

        departures = departures_in_words(results.stream_departures)
        print_line(f"The stream departs from the preset {results.preset}: {departures}.", tint="yellow")
    steps = f"{results.steps:,} steps in " if results.steps else ""
    print_line(
        f"{results.method}, {results.learned} of {len(results.domains)} domains, "
        f"{steps}{results.train_seconds:.1f} s, "
        f"{results.parameters:,} parameters, {results.state_bytes / 1e6:.1f} MB of state"
    )
    print_line(f"Run: {results.run}")
    print_gates(results.gates)


def _print_means(title: str, means: "MeanScores", results: "Results") -> None:
    figures = {"MAE": means.mae, "baseline MAE": means.baseline, "RMSE": means.rmse, "R²": means.r2}
    if not results.target:
        figures = {"ACC": means.acc, "baseline ACC": means.baseline, "AUC": means.auc}
    if results.rare_class:
        figures = {"AUC": means.auc} | figures
    print_line(f"{title}: {'   '.join(_formatted(_measured(figures)))}", bold=True)


def _print_on_all_domains(results: "Results") -> None:
    """Print the scores of a model that was measured on every domain."""
    name = "MAE" if results.target else "ACC"
    figures = {name: results.score}
    if results.pooled_acc is not None and percent(results.pooled_acc) != percent(results.acc):
        figures["pooled ACC"] = results.pooled_acc
    figures["forgetting"] = results.forgetting
    upcoming = {} if results.cut_by_time else {"next": results.next}
    if results.rare_class:  # a matrix of accuracies would only repeat the baseline
        print_rare_class(results.rare_class, results.auc)
        print_figures(_measured(figures | upcoming), results.baseline)
        return
    _print_matrix(results)
    validation = results.validation_mae if results.target else results.validation_acc
    figures |= {"BWT": results.bwt, "FWT": results.fwt, f"validation {name}": validation}
    print_figures(_measured(figures), bold=True)
    if results.baseline:
        more = {"RMSE": results.rmse, "R²": results.r2} if results.target else {"AUC": results.auc}
        print_figures(_measured(more | upcoming), results.baseline)


def _print_matrix(results: "Results") -> None:
    """Print the score on each domain after each domain was learned, without the rows that have no score."""
    versions = enumerate(results.matrix, results.learned - len(results.matrix) + 1)
    rows = {str(version): row for version, row in versions if any(score is not None for score in row)}
    what = f"MAE of '{results.target}'" if results.target else "accuracy (%)"
    print_line(f"Test {what} on each domain (columns) after learning each domain (rows)")
    forms = [figure, "{:.2g}".format] if results.target else ["{:.1f}".format, "{:.0f}".format]
    print_matrix(list(rows), list(rows.values()), forms)
    print_line()


def _print_last_scores(results: "Results") -> None:
    """Print the scores of a model that could not be measured on its old domains."""
    if newest := results.newest:
        _print_means(f"On the test rows of '{newest.domains[0]}'", newest, results)
    if results.rare_class:
        print_rare_class(results.rare_class, newest.auc if newest else None)
    scores = zip(results.domains[: results.learned], results.last_scores, results.measured_at, strict=False)
    # Once rows have joined a domain, a version's number no longer tells its domain.
    after = [f", after '{name}'" for name in results.domains] if results.version == results.learned else []
    rows = [
        [name, figure(score), f"version {version}{''.join(after[version - 1 : version])}"]
        for name, score, version in scores
        if score is not None and version
    ]
    print_line()
    print_table(
        ["domain", "last MAE" if results.target else "last ACC", "measured at"], rows[-MAX_DOMAINS:], [1]
    )
    if len(rows) > MAX_DOMAINS:
        print_line(f"... and {len(rows) - MAX_DOMAINS:,} earlier ones, which --json lists")
    print_line(
        "The run has no real rows of its old domains, so forgetting is not measured (see --keep-rows)."
    )


def _measured(figures: Mapping[str, float | None]) -> dict[str, float | None]:
    return {name: value for name, value in figures.items() if value is not None}


def _formatted(figures: Mapping[str, float | None]) -> list[str]:
    return [f"{name} {percent(value)}" for name, value in figures.items()]


def print_coefficients(results: "Results") -> None:
    """Print UDIL's weights for distillation and replay, as they were at the end of each domain."""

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
    """Print the outcome of each gate. The default gates that passed share one line."""
    quiet = [gate for gate in gates if gate.passed and gate.name.startswith("default.")]
    if names := dict.fromkeys(gate.name.removeprefix("default.") for gate in quiet):
        print_line(f"Default gates passed: {', '.join(names)}")
    for gate in gates:
        if gate not in quiet:
            print_line(_verdict(gate), tint="green" if gate.passed else "red")


def exit_if_missed(gates: Sequence["Gate"]) -> None:
    """If any gate has failed, name it on stderr and exit with code 3."""
    if missed := [gate for gate in gates if not gate.passed]:
        tell("\n".join(map(_verdict, missed)))
        if any(gate.name.startswith("default") for gate in missed):
            tell("If the data is right and has really changed, repeat the command with --no-default-gates.")
        raise Exit(GATE_MISSED)


def _verdict(gate: "Gate") -> str:
    return f"Gate {verdict(vars(gate))}"
