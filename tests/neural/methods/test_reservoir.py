from copy import deepcopy

import pytest
import torch
from helpers import NUMBERS, PICTURES, TASKS, assert_same, make_domain, make_task, make_trainer

from cltool.config.methods import MemorySettings
from cltool.neural.methods.parts.optimizers import Sgd
from cltool.neural.methods.parts.reservoir import Reservoir
from cltool.neural.methods.parts.samples import Samples


def numbered(first, count):
    numbers = torch.arange(first, first + count)
    return Samples(numbers[:, None].expand(-1, 4).float(), numbers, numbers)


@pytest.mark.parametrize("size", [0, 2, 50, 1000])
def test_a_batched_write_equals_the_loop_given_the_same_draws(size):
    reservoir, expected, seen = Reservoir(MemorySettings(size=size), NUMBERS), {}, 0
    for seed in range(3):
        batch, admitted = numbered(128 * seed, 128), torch.arange(128) % 5 > 0
        torch.manual_seed(seed)
        reservoir.offer(batch, admitted)
        torch.manual_seed(seed)
        for item, draw in zip(
            batch.y[admitted].tolist(), torch.rand(128, dtype=torch.float64)[admitted], strict=True
        ):
            if (slot := seen if seen < size else int(draw * (seen + 1))) < size:
                expected[slot] = item
            seen += 1
    assert reservoir.seen == seen
    assert reservoir.y[: len(expected)].tolist() == list(expected.values())
    assert_same(reservoir.x[:, 0].long(), reservoir.y)


def test_every_offer_is_equally_likely_to_be_held():
    torch.manual_seed(0)
    held = []
    for _ in range(1000):
        reservoir = Reservoir(MemorySettings(size=3), NUMBERS)
        for first in (0, 6):
            reservoir.offer(numbered(first, 6))
        held.append(reservoir.y[:3])
    assert (torch.cat(held).bincount() / 1000).tolist() == pytest.approx([3 / 12] * 12, abs=0.05)


def test_draws_come_from_filled_slots_alone():
    reservoir = Reservoir(MemorySettings(size=100, batch_size=4), NUMBERS)
    assert reservoir.draw() is None
    reservoir.offer(numbered(1, 3))
    assert sorted(reservoir.draw().y.tolist()) == [1, 2, 3]
    reservoir.offer(numbered(4, 3))
    assert set(reservoir.draw(times=50).y.tolist()) == {1, 2, 3, 4, 5, 6}


def test_derpp_stores_the_logits_from_before_the_update():
    method, batch = (
        make_trainer("derpp", {"memory.policy": "reservoir", "memory.size": 5}).method,
        make_domain(0).samples,
    )
    before = make_trainer("derpp").deployed
    method.step(batch, Sgd(method.model.parameters(), lr=1))
    torch.testing.assert_close(method.logits[:5], before.logits(method.memory.x[:5]))


def test_a_restored_reservoir_draws_only_what_it_then_holds():
    reservoir = Reservoir(MemorySettings(size=100, batch_size=4), NUMBERS)
    empty = deepcopy(reservoir.state_dict())
    reservoir.offer(numbered(1, 8))
    assert len(reservoir.draw()) == 4
    reservoir.load_state_dict(empty)
    assert reservoir.draw() is None


def test_a_restored_reservoir_knows_each_samples_task():
    first, second = (
        make_trainer("er", {"memory.policy": "reservoir"}, PICTURES, 9, tasks=TASKS) for _ in range(2)
    )
    for number in range(2):
        first.learn_domain(make_task(number))
    second.restore(first.state_dict(), 2)
    for trainer in (first, second):
        drawn = trainer.method.memory.draw(times=5)
        assert drawn.task.unique().tolist() == [0, 1]
        assert_same(drawn.task, drawn.y // 3)
