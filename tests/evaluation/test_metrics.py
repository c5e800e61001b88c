from cltool.evaluation.metrics import Transfer


def test_a_case_worked_by_hand():
    transfer = Transfer([[80, 30, 10], [90, 70, 60], [60, 70, 95]])
    assert (transfer.backward, transfer.forgetting, transfer.next) == (-10, 15, 45)
    assert transfer.forward(untrained=[0, 10, 20]) == 30


def test_forgetting_counts_from_when_a_domain_was_learned_and_may_be_negative():
    assert Transfer([[50, 99, 0], [50, 60, 0], [60, 70, 0]]).forgetting == -10


def test_one_domain_has_no_transfer():
    transfer = Transfer([[90, 50]])
    assert transfer.backward is transfer.forgetting is transfer.forward([0, 0]) is None


def test_a_metric_that_needs_a_missing_score_is_undefined():
    transfer = Transfer([[None, None, None], [90, 70, 60], [60, 70, 95]])
    assert (transfer.forgetting, transfer.backward, transfer.next) == (None, None, 60)
    assert transfer.forgetting_by_domain == {0: None, 1: 0}
