"""A run's results, gathered from its versions' records."""

from collections.abc import Sequence
from dataclasses import asdict

from cltool.data.alignment import FEWEST_ROWS
from cltool.data.manifest import Manifest
from cltool.evaluation.current import CurrentScores
from cltool.evaluation.gates import Gate
from cltool.evaluation.metrics import Transfer, average, mean_of_known, signed
from cltool.evaluation.results import Results
from cltool.evaluation.targets import Classes, Target, target_of
from cltool.runs.records import Record, Snapshot
from cltool.runs.run import Run
from cltool.runs.version import forgotten_in


class Summary:
    """Of a run as it is stored, or with the `records` and last `snapshot` that `eval` has computed."""

    def __init__(self, run: Run, records: Sequence[Record] = (), snapshot: Snapshot | None = None) -> None:
        self.run, self.records, self.snapshot = (
            run,
            records or run.records,
            snapshot or run.versions[-1].snapshot,
        )
        self.manifest: Manifest = self.snapshot.manifest or run.info.manifest
        self.target: Target = target_of(self.manifest, self.snapshot.thresholds)
        self.learned, self.forgotten = self.records[-1].learned, forgotten_in(self.records)
        self.untrained, *self.matrix = self._rows()
        tiny = {
            number
            for number, domain in enumerate(self.manifest.domains[: self.learned])
            if domain.train + domain.test < FEWEST_ROWS and self.matrix[-1][number] is None
        }  # which have no stand-ins
        self.counted = [number for number in range(self.learned) if number not in self.forgotten | tiny]
        skips_gaps = bool(self.manifest.origin) and run.info.settings.get("train.scoring", "all") == "all"
        self.transfer = Transfer(signed(self.target.sign, self.matrix), self.forgotten | tiny, skips_gaps)

    def _rows(self) -> list[list[float | None]]:
        """One for each version, from the untrained one."""
        rows: list[list[float | None]] = []
        for record in self.records:
            if record.rescored:
                rows = [list(row) for row in record.rescored]
            elif record.is_update:
                for row in rows:
                    row[record.learned_before :] = [None]
                rows[0][-1], rows[-1][-1] = record.matrix_column
            rows.append(list(record.matrix_row))
        for row in rows:
            for number in self.forgotten:
                row[number] = None
        return rows

    @property
    def current(self) -> CurrentScores:
        names, scores = self.manifest.names, dict(enumerate(self.snapshot.scores))
        return CurrentScores(
            self.target,
            {names[number]: scores.get(number) for number in self.counted},
            names[self.learned - 1],
            self.snapshot.before,
            {names[number]: fall for number, fall in self.transfer.forgetting_by_domain.items()},
            [names[number] for number in self.snapshot.estimated if number in self.counted],
            [names[number] for number in sorted(self.forgotten)],
            self.run.unlearned,
        )

    @property
    def aim(self) -> list[Gate]:
        return [Gate(**self.snapshot.aim)] if self.snapshot.aim else []

    @property
    def results(self) -> Results:
        info, manifest, target, current = self.run.info, self.manifest, self.target, self.current
        trained, last, transfer = self.records[1:], self.records[-1], self.transfer
        scores = current.known if all(current.scores.values()) else []
        validation, upcoming, flops = (
            mean_of_known(last.validation),
            transfer.next,
            [record.flops for record in trained],
        )
        return Results(
            gates=self.aim,
            run=str(self.run.path),
            method=info.method,
            seed=info.seed,
            domains=manifest.names,
            forgotten=list(current.forgotten),
            estimated=list(current.estimated),
            generated_data=info.generated_data,
            learned=self.learned,
            complete=self.learned >= len(manifest.to_learn),
            target=manifest.target,
            **target.means(scores)
            | {target.metric: average(last.matrix_row[number] for number in self.counted)},
            rare_class=current.rare_class if manifest.origin else None,
            baseline=target.baseline(scores) if scores and not manifest.tasks else None,
            next=upcoming and target.sign * upcoming,
            test_only=average(last.matrix_row[len(manifest.to_learn) :]),
            bwt=transfer.backward,
            fwt=transfer.forward(signed(target.sign, [self.untrained])[0]),
            forgetting=transfer.forgetting,
            validation_acc=validation if isinstance(target, Classes) else None,
            validation_mae=None if isinstance(target, Classes) else validation,
            matrix=self.matrix,
            untrained=self.untrained,
            coefficients=[
                {"domain": record.learned} | record.details["coefficients"]
                for record in trained
                if "coefficients" in record.details
            ],
            parameters=last.parameters,
            trainable_parameters=last.trainable_parameters,
            flops=None if None in flops else sum(filter(None, flops)),
            state_bytes=last.state_bytes,
            steps=sum(record.steps for record in trained),
            train_seconds=sum(record.train_seconds for record in trained),
        )

    def warn(self) -> None:
        """Of whatever the owner of a model on real data should hear."""
        if self.manifest.origin:
            self.current.warn(
                (self.run.info.settings | self.snapshot.settings).get("train.class_weights") == "balanced"
            )


def save_results(run: Run) -> Results:
    run.save_results(asdict(results := Summary(run).results))
    return results
