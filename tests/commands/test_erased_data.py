"""An export that still has a forgotten domain does not bring it back, unless its owner asks for that."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from own_data import month, paint, run_on, save

import cltool
from cltool import InputError
from cltool.storage.run import Run

ROWS = 100
CUTS = {
    "periods": ({"time": "day", "every": "month"}, "2025-02"),
    "named periods": ({"domain": "period"}, "2025-02"),
    "sites": ({"domain": "site"}, "s2"),
    "files": ({}, "m2"),
    "chunks": ({"chunks": 3}, "rows 101-200"),
}


def part(number, cut="files", rows=ROWS):
    keys = {
        "periods": {"day": pd.date_range(f"2025-{number:02}-01", periods=rows, freq="6h")},
        "named periods": {"period": f"2025-{number:02}"},
        "sites": {"site": f"s{number}"},
    }
    return month(number, rows).assign(**keys.get(cut, {}))


def export(*numbers, cut="files"):
    return pd.concat(part(number, cut) for number in numbers)


def trained(cut, method="auto", out="run"):
    tables = [part(number, cut) for number in (1, 2, 3)]
    run_on(*(tables if cut == "files" else [pd.concat(tables)]), method=method, out=out, **CUTS[cut][0])


def update(data, file="export.csv", **options):
    return cltool.update("run", save(data, file), no_default_gates=True, **options)


def rows_learned():
    run = Run("run")
    remembered = (own for n, own in enumerate(run.manifest.domains) if n not in run.head.snapshot.forgotten)
    return sum(domain.train + domain.test for domain in remembered)


@pytest.mark.parametrize("method", ["auto", "er"])
@pytest.mark.parametrize("cut", CUTS)
def test_a_growing_export_leaves_the_forgotten_domain_out_until_it_is_asked_for(cut, method, caplog):
    name = CUTS[cut][1]
    trained(cut, method)
    cltool.forget("run", name)
    assert not update(export(1, 2, 3, cut=cut)).saved
    assert update(export(1, 2, 3, 4, cut=cut)).forgotten == [name]
    assert caplog.text.count(f"Left out {ROWS} rows of the forgotten '{name}'") == 2
    assert rows_learned() == 3 * ROWS
    assert name not in update(part(2, cut), name=name).forgotten
    caplog.clear()
    assert update(export(1, 2, 3, 4, 5, cut=cut)).saved
    assert (rows_learned(), "forgotten" in caplog.text) == (5 * ROWS, False)


@pytest.mark.parametrize("cut", ["periods", "sites", "files"])
def test_its_own_file_is_learned_under_any_name(cut):
    trained(cut)
    cltool.forget("run", CUTS[cut][1])
    assert update(part(2, cut), "again.csv").saved
    assert rows_learned() == 3 * ROWS


@pytest.mark.parametrize(
    ("cut", "kept"), [("periods", {}), ("sites", {}), ("files", {"checksum", "columns"})]
)
def test_a_period_or_a_site_leaves_only_its_name(cut, kept):
    trained(cut)
    remains = " ".join(cltool.forget("run", CUTS[cut][1]).remains)
    (erasure,) = Run("run").history.erased
    assert erasure.model_dump().keys() == {"name", *kept}
    assert ("checksum" in remains) == ("checksum" in cltool.inspect("run").domains[1].keeps[0]) == bool(kept)


@pytest.mark.parametrize(("rows", "has_checksum"), [(9, False), (10, True)])
def test_a_tiny_domain_leaves_no_checksum(rows, has_checksum):
    run_on(part(1), part(2, rows=rows), method="er")
    cltool.forget("run", "m2")
    assert bool(Run("run").history.erased[0].checksum) == has_checksum


def test_an_export_that_has_the_forgotten_domains_file_name_is_still_an_export():
    run_on(part(1))
    update(export(1, 2), "m1.csv")
    cltool.forget("run", "m1")
    assert update(export(1, 2, 3), "m1.csv").forgotten == ["m1"]
    assert rows_learned() == 2 * ROWS
    assert update(part(1), "m1.csv").forgotten == []


def test_a_folder_leaves_out_the_file_of_that_name_in_any_order_of_rows():
    trained("files")
    cltool.forget("run", "m2")
    Path("all").mkdir()
    for number in (1, 2, 3, 4):
        save(part(number).sort_values("a"), f"all/m{number}.csv")
    assert cltool.update("run", "all", no_default_gates=True).saved
    assert rows_learned() == 3 * ROWS


def test_an_export_that_cannot_be_sorted_out_is_refused_and_a_purged_one_is_learned():
    trained("files")
    cltool.forget("run", "m2")
    for mixed in (export(1, 2, 3, 4).sort_values("a"), pd.concat([part(1), part(2)[1:], export(3, 4)])):
        with pytest.raises(InputError, match=r"may be those of the forgotten 'm2'|cannot tell which are new"):
            update(mixed)
    assert update(export(1, 3, 4)).saved
    assert rows_learned() == 3 * ROWS


def test_an_edited_copy_of_the_newest_domain_is_not_taken_for_new_rows():
    trained("files")
    cltool.forget("run", "m3")
    with pytest.raises(InputError, match="may be those of the forgotten 'm3'"):
        update(pd.concat([export(1, 2), part(3)[1:], part(4)]))
    assert update(part(4)).saved
    assert update(export(1, 2, 4, 5)).saved
    assert rows_learned() == 4 * ROWS


def test_rows_that_repeat_by_nature_are_sorted_out_too():
    def coarse(*numbers):
        return export(*numbers)[["a", "b", "y"]].round()

    run_on(coarse(1), coarse(2), coarse(3))
    cltool.forget("run", "m2")
    assert update(coarse(1, 2, 3, 4)).saved
    assert rows_learned() == 3 * ROWS


def test_one_batch_of_a_site_is_left_out_and_its_next_batch_is_learned():
    trained("sites")
    batches = [part(number).assign(site="s2") for number in (4, 5)]
    update(batches[0], name="spring")
    cltool.forget("run", "spring")
    assert update(pd.concat([export(1, 2, 3, cut="sites"), *batches])).saved
    assert rows_learned() == 4 * ROWS


def test_a_site_that_is_learned_again_under_another_name_is_no_longer_left_out(caplog):
    trained("sites")
    cltool.forget("run", "s2")
    update(part(2, "sites"), name="again")
    assert update(pd.concat([export(1, 2, 3, cut="sites"), part(4).assign(site="s2")])).saved
    assert (rows_learned(), "forgotten" in caplog.text) == (4 * ROWS, False)


@pytest.mark.parametrize("later", ["rollback", "merge", "forget what is set aside"])
def test_the_erasure_outlasts_the_domains_place_in_the_run(later):
    trained("sites", out="one" if later == "merge" else "run")
    if later == "merge":
        cltool.forget("one", "s3")
        run_on(part(4, "sites"), domain="site", out="other")
        cltool.merge(["one", "other"], out="run")
    else:
        steps = [lambda: cltool.forget("run", "s3"), lambda: cltool.rollback("run", to="s2")]
        for step in steps if later == "rollback" else steps[::-1]:
            step()
    assert update(export(1, 2, 3, 5, cut="sites")).new_domains == ["s5"]


def test_a_forgotten_period_stays_out_after_a_merge_with_a_run_that_has_that_period(caplog):
    trained("periods", out="one")
    cltool.forget("one", "2025-02")
    run_on(part(2, "periods").assign(**month(7, ROWS)), out="other", **CUTS["periods"][0])
    cltool.merge(["one", "other"], out="run")
    assert update(export(2, 4, cut="periods")).joined == []
    assert f"Left out {ROWS} rows of the forgotten 'one/2025-02'" in caplog.text
    assert rows_learned() == 4 * ROWS
    assert update(part(2, "periods"), name="one/2025-02").saved
    assert rows_learned() == 5 * ROWS


def test_a_forgotten_site_is_not_learned_silently_after_a_merge_with_a_run_that_has_that_site():
    trained("sites", out="one")
    cltool.forget("one", "s2")
    others = month(7, ROWS).assign(site="s2")
    run_on(others, domain="site", out="other")
    cltool.merge(["one", "other"], out="run")
    with pytest.raises(InputError, match="forgotten 'one/s2'"):
        update(pd.concat([part(2, "sites")[:50], others, part(2, "sites")[50:]]))


@pytest.mark.parametrize(("every", "is_kept"), [("year", False), ("month", True)])
def test_a_backup_that_was_cut_differently_does_not_keep_a_forgotten_period(every, is_kept):
    source = save(export(1, 2, 3, cut="periods"))
    settings = {"stream.label": "y", "stream.time": "day"}
    cltool.train(source=source, settings=settings | {"stream.every": every}, out="run")
    update(part(4, "periods"))
    cltool.train(source=source, settings=settings | {"stream.every": "month"}, out="run", force=True)
    notes = " ".join(cltool.forget("run", "2025-02").remains)
    assert (Path("run/replaced-1").exists(), "has been deleted" not in notes) == (is_kept, is_kept)
    if is_kept:
        assert Run("run/replaced-1").head.snapshot.forgotten == [1]


def test_a_forgotten_folder_of_images_is_left_out():
    for seed, domain in enumerate(["hall", "yard"]):
        paint(f"photos/{domain}", seed=seed)
    stream = cltool.prepare("images", source="photos", size=8).path
    cltool.train("er", "hdballs-tiny", stream=stream, out="run", settings={"train.steps": 2})
    cltool.forget("run", "hall")
    paint("photos/roof", seed=2)
    assert cltool.update("run", "photos", no_default_gates=True).saved
    assert rows_learned() == 2 * 20


def test_a_run_of_0_4_0_knows_its_forgotten_site_by_name():
    shutil.copytree(ROOT / "tests/released/0.4.0-more/forgotten", "run")
    new = pd.read_csv(ROOT / "tests/released/0.4.0-more/site4.csv")
    assert update(new.assign(site=np.resize(["site2", "site2", "site9", "site9"], len(new)))).new_domains == [
        "site9"
    ]
