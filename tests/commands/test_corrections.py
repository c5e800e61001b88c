"""Corrected labels are learned or refused, and new rows that look like old ones are learned."""

import numpy as np
import pandas as pd
import pytest
from helpers import snapshot
from own_data import month, run_on, save

import cltool
from cltool import InputError
from cltool.storage.run import Run


def corrected(table, rows=3):
    return table.assign(y=table.y.where(np.arange(len(table)) >= rows, 1 - table.y))


def dated(number, rows=300):
    """Return a month of 2025 with as many rows on each of its first 25 days."""
    days = pd.date_range(f"2025-{number:02}-01", periods=25).repeat(rows // 25)
    return month(number, rows).assign(day=days)


def coarse(seed, rows, levels, columns=1):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.integers(levels, size=(rows, columns))).add_prefix("x")
    return table.assign(y=random.integers(2, size=rows))


def update(*tables, **options):
    return cltool.update("run", save(pd.concat(tables), "export.csv"), no_default_gates=True, **options)


def newest_rows():
    domain = Run("run").manifest.domains[-1]
    return domain.train + domain.test


@pytest.mark.parametrize("order", ["old rows first", "new rows first"])
def test_a_corrected_domain_beside_new_rows_is_refused_and_the_remedy_works(order, cli):
    run_on(month(1, 200), month(2, 200))
    parts = [month(1, 200), corrected(month(2, 200)), month(3, 400)]
    export = pd.concat(parts[::-1] if order == "new rows first" else parts)
    before = snapshot("run")
    assert "--replace --name m2" in cli(f"update run {save(export)}", exits=2).stderr
    assert snapshot("run") == before
    assert update(parts[1], name="m2", replace=True).saved
    assert update(export).saved
    assert newest_rows() == 400


def test_a_corrected_period_is_refused_in_an_export_of_any_order():
    run_on(pd.concat([dated(1), dated(2)]), time="day", every="month")
    export = pd.concat([corrected(dated(1)), dated(2), dated(3)]).sort_values("a")
    with pytest.raises(InputError, match="--replace --name 2025-01"):
        update(export)


def test_a_corrected_site_is_refused():
    run_on(pd.concat([month(1, 100).assign(site="a"), month(2, 100).assign(site="b")]), domain="site")
    with pytest.raises(InputError, match="--replace --name b"):
        update(month(3, 100).assign(site="c"), corrected(month(2, 100)).assign(site="b"))


def test_an_overlap_of_whole_blocks_is_left_out_and_one_that_cuts_a_block_is_refused():
    run_on(dated(1), time="day", every="month")  # Its blocks have 108 rows and 192.
    assert update(dated(1)[108:], dated(2), dry_run=True).joined == []
    with pytest.raises(InputError, match="inputs of '2025-01', with other labels"):
        update(corrected(dated(1)[108:]), dated(2))
    with pytest.raises(InputError, match="has 48 others from 2025-01-01 to 2025-01-09"):
        update(dated(1)[60:], dated(2))


def test_a_shuffled_export_with_corrections_is_refused_unless_all_is_said_to_be_new():
    run_on(month(1, 300))
    export = pd.concat([corrected(month(1, 300)), month(2, 300)]).sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r"has rows of 'm1'.*\n.*--include-known.*--keep-rows"):
        update(export)
    assert update(export, include_known=True).saved
    assert newest_rows() == 600


@pytest.mark.parametrize(("levels", "is_learned"), [(2, True), (9, True), (10, False)])
def test_few_distinct_inputs_can_equal_a_domains_by_chance(levels, is_learned):
    run_on(old := coarse(0, 200, levels))
    twin = old.assign(y=coarse(1, 200, levels).y)
    if not is_learned:
        with pytest.raises(InputError, match="--replace --name m1"):
            update(twin, coarse(2, 50, levels))
        return
    assert update(twin, coarse(2, 50, levels)).saved
    assert newest_rows() == 250


def test_new_rows_with_the_inputs_of_old_ones_and_other_labels_are_learned():
    run_on(coarse(0, 300, levels=4, columns=3))
    assert update(coarse(0, 300, levels=4, columns=3), coarse(1, 300, levels=4, columns=3)).saved
    assert newest_rows() == 300


def test_the_same_grid_of_inputs_with_one_more_product_is_learned():
    def grid(seed, products):
        table = pd.MultiIndex.from_product([range(products), range(5)], names=["product", "size"])
        return table.to_frame(index=False).assign(y=coarse(seed, len(table), 2).y)

    run_on(grid(0, 10))
    assert update(grid(1, 11)).saved
    assert newest_rows() == 55
