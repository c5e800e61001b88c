"""The estimate of a run's remaining time, on a simulated clock, and the trial steps behind it."""

import random
import re

import pytest
from helpers import (
    PICTURES,
    assert_same,
    make_domain,
    make_stream,
    make_tasks,
    make_trainer,
    state,
    train_small,
)

from cltool import progress
from cltool.neural.learner import NetworkLearner
from cltool.neural.training.forecast import time_steps
from cltool.runs import training_progress
from cltool.runs.time_left import DomainTiming
from cltool.runs.training_progress import TrainingProgress

UNITS = {"s": 1, "min": 60, "h": 3600}


class Simulation:
    """Plays a learner whose steps take `step_seconds(domain)`, give or take a fifth."""

    def __init__(self, monkeypatch, step_seconds, steps, overhead=3, domains=20, first=0, has_trial=True):
        self.now = 0.0
        self.step_seconds = step_seconds
        self.overhead = overhead
        self.has_trial = has_trial
        self.random = random.Random(0)
        self.lines = []
        self.timings = [DomainTiming(number, steps, rows=1000) for number in range(first, domains)]
        for module in (progress, training_progress):
            monkeypatch.setattr(module, "monotonic", lambda: self.now)
            for level in ("info", "warning"):
                monkeypatch.setattr(module.log, level, self.note)
        self.learn(TrainingProgress(self, self.timings, domains, False, "rmnist-fast"))

    def note(self, text, *values):
        self.lines.append((self.now, text % values))

    def environment(self):
        return {"device": "cpu"}

    def noisy(self, number):
        return self.step_seconds(number) * self.random.uniform(0.8, 1.2)

    def time_steps(self, domains, max_seconds):
        deadline = self.now + max_seconds
        seconds = []
        while self.has_trial and len(seconds) < domains and (len(seconds) < 2 or self.now < deadline):
            seconds.append(self.noisy(len(seconds)))
            self.now += 5 * seconds[-1]
        return seconds

    def learn(self, shown):
        with shown.shown(0):
            for timing in self.timings:
                self.now += self.overhead / 2
                for _ in range(timing.steps):
                    self.now += self.noisy(timing.number)
                    shown.advance(1)
                self.now += self.overhead / 2
                shown.finish_domain("")

    def errors(self, since):
        """Return the relative error of each estimate from `since` on, or None for a line without one."""
        lines = [(self.now - time, text) for time, text in self.lines if since <= time < self.now - 10]
        found = [(left, re.search(r"about ([\d.]+) (\w+)", text)) for left, text in lines]
        return [match and abs(float(match[1]) * UNITS[match[2]] / left - 1) for left, match in found]


def tenfold(number):
    return 0.1 if number else 0.01


@pytest.mark.parametrize(
    "run",
    [
        pytest.param({"step_seconds": tenfold, "steps": 1000}, id="short first domain"),
        pytest.param({"step_seconds": tenfold, "steps": 12_000, "domains": 4}, id="long first domain"),
        pytest.param({"step_seconds": tenfold, "steps": 2000, "first": 15}, id="resumed"),
        pytest.param({"step_seconds": lambda n: 0.01 * (n + 1), "steps": 5000}, id="cost grows, as in GEM"),
        pytest.param({"step_seconds": lambda n: 0.01, "steps": 400, "overhead": 20}, id="mostly scoring"),
        pytest.param({"step_seconds": lambda n: 0, "steps": 1, "overhead": 40}, id="no steps"),
        pytest.param({"step_seconds": tenfold, "steps": 20_000, "domains": 1}, id="one domain"),
    ],
)
def test_after_the_first_minute_every_estimate_is_within_30_percent(run, monkeypatch):
    errors = Simulation(monkeypatch, **run).errors(since=60)
    assert len(errors) > 3
    assert None not in errors
    assert max(errors) < 0.3


def test_without_a_trial_the_first_domain_is_not_extrapolated(monkeypatch):
    simulation = Simulation(monkeypatch, tenfold, steps=12_000, domains=3, has_trial=False)
    assert re.fullmatch(
        r"Domain 1 of 3, step 2,\d+ of 12,000, time left not yet known", simulation.lines[0][1]
    )
    assert max(error for error in simulation.errors(since=0) if error is not None) < 0.3
    assert None not in simulation.errors(since=130)


@pytest.mark.parametrize(("steps", "warnings"), [(100, 0), (2000, 1)])
def test_a_long_run_on_a_cpu_names_the_fast_preset_once(steps, warnings, monkeypatch):
    lines = Simulation(monkeypatch, tenfold, steps).lines
    assert sum("--preset rmnist-fast" in text for _, text in lines) == warnings


@pytest.mark.parametrize(
    ("method", "settings", "make"),
    [
        ("udil", {}, make_stream),
        ("derpp", {"memory.policy": "reservoir", "train.flip": True}, lambda: make_stream(inputs=PICTURES)),
        ("hat", {}, make_tasks),
        ("udil-plus", {"train.schedule": "plateau", "train.validation": 0.2}, make_stream),
        ("gem", {}, make_tasks),
    ],
)
def test_a_trial_times_later_domains_and_changes_no_weight(method, settings, make, monkeypatch):
    make()
    plain = train_small(method, settings, out="plain")
    trials = []
    original = NetworkLearner.time_steps

    def recorded(learner, domains, max_seconds):
        trials.append(original(learner, domains, max_seconds=600))
        return trials[-1]

    monkeypatch.setattr(NetworkLearner, "time_steps", recorded)
    monkeypatch.setattr(training_progress, "SECONDS_BEFORE_TRIAL", 0)
    monkeypatch.setattr(training_progress, "MIN_STEPS_FOR_TRIAL", 0)
    timed = train_small(method, settings, out="timed")
    assert [len(seconds) for seconds in trials] == [3]
    assert (timed.matrix, timed.flops) == (plain.matrix, plain.flops)
    assert_same(state("timed"), state("plain"))


def test_a_trial_starts_from_the_encoder_as_it_is_trained_so_far():
    trainer, copy = make_trainer("er", {"train.lr": 1e-9}), make_trainer("er", {"train.lr": 1e-9})
    for parameter in trainer.method.model.encoder.parameters():
        parameter.data.fill_(0.25)
    assert len(time_steps(trainer, lambda: copy, make_domain(0), (), 10, domains=2, max_seconds=600)) == 2
    assert all((parameter - 0.25).abs().max() < 1e-6 for parameter in copy.method.model.encoder.parameters())


def test_a_resumed_run_logs_its_domain_and_step(cli, monkeypatch):
    line = "train er --preset hdballs-tiny --device cpu --set train.steps=3"
    cli(f"{line} --stop-after 1")
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    assert "Domain 2 of 3, step 2 of 3" in cli(line).stderr


def test_work_inside_other_work_gives_no_second_estimate(caplog, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with caplog.at_level("INFO", "cltool"), progress.progress_bar("Outer", 2) as outer:
        with progress.progress_bar("Inner", 4) as inner:
            inner(1)
        outer(1)
    assert caplog.messages[0] == "Inner: 25%"
    assert re.fullmatch(r"Outer: 50%, about \d+ s left", caplog.messages[1])
