import pytest
import torch
from helpers import NUMBERS, make_domain

from cltool.config.methods import MemorySettings
from cltool.neural.methods.parts.memory import Memory


def filled(size, counts, classes=3, batch_size=4):
    memory = Memory(MemorySettings(size=size, batch_size=batch_size), NUMBERS)
    for number, count in enumerate(counts):
        memory.renew(make_domain(number, count, classes=classes))
    return memory


def spread(values):
    counts = values.bincount()
    return int(counts.max() - counts.min())


def test_it_stays_full_and_even_and_old_domains_only_shrink():
    memory = filled(400, [])
    for number in range(20):
        domain = make_domain(number, 500, classes=10)
        before = memory.x
        kept = memory.renew(domain)
        assert len(memory) == 400
        assert spread(memory.domain) <= 1
        assert all(spread(memory.y[memory.domain == old]) <= 1 for old in range(number + 1))
        assert torch.equal(memory.x[memory.domain < number], before[kept])
        origins = torch.cdist(memory.x[len(kept) :], domain.samples.x).argmin(1)
        assert torch.equal(memory.y[len(kept) :], domain.samples.y[origins])


@pytest.mark.parametrize(
    ("size", "counts", "expected"),
    [(200, [500, 7, 500], [7, 96, 97]), (200, [30, 7], [7, 30]), (0, [30], [])],
)
def test_small_domains_leave_their_room_to_others(size, counts, expected):
    assert sorted(filled(size, counts).domain.bincount().tolist()) == expected


def test_more_domains_than_slots_warns(caplog):
    assert len(filled(3, [10] * 5).domain.unique()) == 3
    assert "no longer replayed" in caplog.text


def test_a_draw_has_no_repeats_and_favours_no_slot():
    torch.manual_seed(0)
    memory = filled(10, [30])
    replay = memory.draw(times=2000)
    assert torch.equal(replay.x, memory.x[replay.index])
    assert (replay.index.view(-1, 4).sort().values.diff() > 0).all()
    assert (replay.index.bincount() / 2000).tolist() == pytest.approx([0.4] * 10, abs=0.05)


def test_an_empty_memory_has_nothing_to_draw_and_all_draws_everything():
    assert filled(10, []).draw() is None
    assert filled(10, [30], batch_size="all").draw().index.tolist() == list(range(10))


def test_room_is_the_most_that_the_next_domain_gets():
    memory = filled(20, [])
    for number, (count, room) in enumerate([(3, 20), (40, 17), (40, 9), (40, 6)]):
        assert memory.room == room
        memory.renew(make_domain(number, count))
        assert min(count, room) - int((memory.domain == number).sum()) in (0, 1)
