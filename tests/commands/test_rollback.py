"""Without --to, `rollback` undoes the last change or refuses."""

import shutil

import pandas as pd
import pytest
from helpers import snapshot
from own_data import month, run_on, stored_bytes

import cltool
from cltool import InputError


def update(seed, **options):
    return cltool.update("run", month(seed, 100), no_default_gates=True, **options)


def three_months(method="auto"):
    run_on(month(1, 100), method=method)
    cltool.update("run", month(2, 100).assign(region="secret"), name="m2", no_default_gates=True)
    update(3, name="m3")


CHANGES = {
    "replace an older month": lambda: update(4, name="m2", replace=True),
    "replace the newest month": lambda: update(4, name="m3", replace=True),
    "forget": lambda: cltool.forget("run", "m2"),
    "forget the samples": lambda: cltool.forget("run", samples=True),
    "refill": lambda: (cltool.forget("run", "m2"), update(4, name="m2")),
}


@pytest.mark.parametrize("method", ["auto", "er"])
@pytest.mark.parametrize("change", CHANGES)
def test_an_erasure_cannot_be_undone_and_a_later_update_can(change, method, cli):
    three_months(method)
    CHANGES[change]()
    domains = cltool.history("run").domains
    update(5, name="later")
    assert cltool.rollback("run").undone == ["later"]
    before = snapshot("run")
    assert "cannot be undone" in cli("rollback run", exits=2).stderr
    assert snapshot("run") == before
    assert cltool.rollback("run", to="m1").undone == domains[1:]
    update(6, name="anew")
    assert cltool.rollback("run").undone == ["anew"]


def test_a_rollback_brings_no_erased_data_back():
    three_months()
    update(4, name="m2", replace=True)
    cltool.rollback("run", to="m1")
    shutil.copytree("run/undone", "run", dirs_exist_ok=True)
    assert (cltool.history("run").domains, b"secret" in stored_bytes("run")) == (["m1", "m2", "m3"], False)


def test_a_merge_cannot_be_undone():
    run_on(month(1, 100), out="one")
    run_on(month(2, 100), out="other")
    cltool.merge(["one", "other"], out="run")
    with pytest.raises(InputError, match="was a merge"):
        cltool.rollback("run")


def test_a_rejected_update_does_not_cost_the_one_before_it(cli):
    three_months()
    assert not update(4, name="m4", at_least={"new.acc": 101}).saved
    refusal = cli("rollback run", exits=2).stderr
    assert ("'m4', was rejected" in refusal, "pass --to m2" in refusal) == (True, True)
    assert cltool.rollback("run", to="m2").undone == ["m3"]


def test_an_update_of_several_domains_is_undone_as_a_whole():
    def sites(names):
        return pd.concat(month(ord(name), 60).assign(site=name) for name in names)

    run_on(sites("a"), domain="site")
    for names in ("bc", "de"):
        cltool.update("run", sites(names), no_default_gates=True)
    assert cltool.rollback("run", to="d").undone == ["e"]
    cltool.update("run", sites("f"), no_default_gates=True)
    assert [cltool.rollback("run").undone for _ in range(3)] == [["f"], ["d"], ["b", "c"]]
