import numpy as np
import pytest
from own_data import readings, save, table_run

import cltool
from cltool.analysis.columns import column_drifts
from cltool.data.manifest import Column

COLUMNS = [Column(name="number"), Column(name="category", categories=[])]


def drifts(rows, shift=0.0, categories=(300, 300)):
    random = np.random.default_rng(rows)
    old, new = (
        np.c_[random.normal(moved, 1, rows), random.integers(count, size=rows)]
        for moved, count in zip((0, shift), categories, strict=True)
    )
    return {each.name: each.drift for each in column_drifts(COLUMNS, old, new)}


@pytest.mark.parametrize("rows", [1000, 50_000])
def test_the_effect_size_depends_neither_on_the_rows_nor_on_the_number_of_categories(rows):
    assert drifts(rows) == pytest.approx({"number": 0, "category": 0}, abs=0.07)
    assert drifts(rows, 1, (2, 4)) == pytest.approx({"number": 0.383, "category": 0.5}, abs=0.06)


def test_columns_are_ranked_against_the_domain_that_the_data_is_most_like(cli):
    table_run()
    new = readings(1, seed=1).assign(shift="weekend")
    new.loc[:44, "level"] = np.nan
    result = cltool.divergence("run", against=save(new))
    assert (result.columns_against, [each.name for each in result.columns]) == (
        "1",
        ["shift", "level", "drift"],
    )
    assert [(each.missing_before, each.missing_now) for each in result.columns] == [(0, 0), (0, 0.3), (0, 0)]
    assert "columns that differ most from 1" in cli("divergence run --against table.csv").stdout


def test_the_report_shows_history_scores_and_drift_as_text():
    table_run()
    cltool.update("run", save(readings(3)), name="<b>", at_least={"new.acc": 101})
    page = cltool.report("run", format="html").text
    assert all(part in page for part in ("rejected", "&lt;b&gt;", "baseline", "drift (1.00)"))
