import pytest
import torch
from cltool.neural.networks.decision import Answers, Decision

from cltool.evaluation.class_scores import Baseline, Scores, confusion

P = torch.tensor([0.1, 0.4, 0.4, 0.8, 0.3, 0.9])
Y = torch.tensor([0, 0, 1, 1, 0, 0])


def answers(p=P):
    return Answers((p > 0.5).long(), torch.stack([1 - p, p], 1).log())


def test_a_case_worked_by_hand():
    scores = Scores.of(answers(), Y, 2)
    assert (scores.rows, scores.recall, scores.precision) == (6, [75, 50], [75, 50])
    assert (scores.acc, scores.balanced_acc) == (pytest.approx(400 / 6), 62.5)
    assert scores.auc == pytest.approx(100 * (2.5 + 3) / 8)  # a tie counts half
    assert confusion([(Y, answers().predicted)], 2) == [[3, 1], [1, 1]]


def test_what_the_rows_cannot_show_is_undefined():
    scores = Scores.of(answers(P / 2), torch.zeros_like(Y), 3)
    assert (scores.auc, scores.recall, scores.precision) == (None, [100, None, None], [100, None, None])


def test_the_baseline_is_one_constant_for_all_domains():
    domains = [Scores.of(answers(), y, 2) for y in (Y, torch.tensor([1, 1, 1, 1, 1, 0]))]
    baseline = Baseline.of(domains, ["no", "yes"])
    assert (baseline.prediction, baseline.balanced_acc, baseline.auc) == ("yes", 50, 50)
    assert (baseline.acc, baseline.recall) == (pytest.approx(100 * 7 / 12), [0, 100])


@pytest.mark.parametrize(
    ("thresholds", "expected"),
    [({}, [0, 1, 2]), ({2: 0.15}, [2, 1, 2]), ({2: 0.7}, [0, 1, 1]), ({1: 0.25, 2: 0.15}, [1, 1, 2])],
)
def test_a_class_is_predicted_just_from_its_threshold_up(thresholds, expected):
    p = torch.tensor([[0.5, 0.3, 0.2], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6]])
    decided = Decision(None, 3, thresholds)(p.log())
    assert decided.predicted.tolist() == expected
    torch.testing.assert_close(decided.confidence, p[range(3), expected])
