"""Sites and periods, and the --domain column as an input that new data may have."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, make_stream
from own_data import save
from table_streams import inputs_read, labelled_read, manifest_of, read_by_onnx, stream_of, update_of

from cltool.data.alignment import aligned, united
from cltool.data.manifest import Column, Inputs
from cltool.data.reader import open_stream
from cltool.data.sites import domain_column_name, is_cut_by_time, is_sequence, site_of
from cltool.data.texts import values_of


def rows_of(*sites, rows=20, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows * len(sites), 2)).round(4)
    return pd.DataFrame(values, columns=["a", "y"]).assign(site=np.repeat(sites, rows))


def with_sites(manifest):
    """Add the input that a run of blend has."""
    column = Column(name="site", categories=manifest.names, is_domain=True)
    extra = Inputs(kind="table", shape=(1,), dtype="float32", columns=[column])
    return manifest.model_copy(update={"inputs": united(manifest.inputs, extra)})


def sites_added(manifest, data, **terms):
    with update_of(manifest, data, **terms) as stream:
        assert not any(column.is_domain for column in stream.manifest.inputs.columns)
        return {domain.name: site_of(manifest, domain) for domain in stream.manifest.domains}


@pytest.mark.parametrize(
    ("names", "flags", "expected"),
    [
        (["north", "south"], {"domain": "site"}, ("site", False, False)),
        (["April Street", "Bay Road"], {"domain": "site"}, ("site", False, False)),
        (["2025-01", "2025-02"], {"domain": "site"}, (None, True, True)),
        (["2025-01-05", "2025-02-05"], {"time": "site", "every": "month"}, (None, True, True)),
        (["north", "south"], {"chunks": 2}, (None, True, False)),
    ],
)
def test_what_the_domains_are(names, flags, expected):
    manifest = manifest_of(rows_of(*names), **flags)
    assert (domain_column_name(manifest), is_sequence(manifest), is_cut_by_time(manifest)) == expected


def test_merged_domains_that_overlap_in_time_are_no_sequence_even_after_an_update():
    manifest = manifest_of(rows_of("2025-01-05", "2025-02-05"), time="site", every="month")
    assert "is_unordered" not in manifest.model_dump_json()
    origin = manifest.origin.model_copy(update={"is_unordered": True})
    with update_of(manifest.model_copy(update={"origin": origin}), rows_of("2025-03-05")) as stream:
        assert (is_sequence(stream.manifest), is_cut_by_time(stream.manifest)) == (False, True)


def test_a_benchmark_has_no_sites_and_an_old_stream_has_those_that_it_stored():
    with open_stream(make_stream()) as stream:
        assert site_of(stream.manifest, stream.manifest.domains[0]) is None
        assert not is_sequence(stream.manifest)
    with open_stream(ROOT / "tests/released/0.3.0-more/sites.h5") as stream:
        assert domain_column_name(stream.manifest) == "site"
    with open_stream(ROOT / "tests/released/0.2.0/table.h5") as stream:
        assert is_cut_by_time(stream.manifest)


def test_the_site_is_read_in_any_spelling_and_may_be_absent_empty_or_new(caplog):
    manifest = with_sites(manifest_of(rows_of("7", "North"), domain="site"))
    new = rows_of("07", "7.0", " NORTH", "", "west", rows=1)
    expected = [0, 0, 1, np.nan, np.nan]
    caplog.clear()
    path = save(new.rename(columns={"site": "Site"}))
    np.testing.assert_equal(inputs_read(manifest, path).x[:, 1], expected)
    np.testing.assert_equal(labelled_read(manifest, new).x[:, 1], expected)
    np.testing.assert_equal(read_by_onnx(manifest, new)[:, 1], expected)
    np.testing.assert_equal(inputs_read(manifest, new.assign(site=7.0)).x[:, 1], 0)
    assert np.isnan(inputs_read(manifest, new.drop(columns="site")).x[:, 1]).all()
    assert inputs_read(manifest, new).inputs == manifest.inputs
    assert not caplog.text


def test_the_site_is_an_input_beside_texts_alone():
    table = rows_of("north", "south").astype({"a": str})
    with stream_of(table, domain="site", text="a") as stream:
        manifest = with_sites(stream.manifest)
        x = aligned(stream.read(0, "test")[0], stream.manifest.inputs, manifest.inputs)
    assert values_of(x).shape == (4, 1)
    assert values_of(inputs_read(manifest, table).x)[[0, -1], 0].tolist() == [0, 1]
    assert sites_added(manifest, rows_of("west", seed=1).astype({"a": str})) == {"west": "west"}
    features = Inputs(kind="features", shape=(2,), dtype="float32")
    both = Inputs(kind="table", shape=(3,), dtype="float32", columns=manifest.inputs.columns, features=2)
    np.testing.assert_equal(aligned(np.ones((1, 2), np.float32), features, both), [[np.nan, 1, 1]])
    np.testing.assert_equal(aligned(np.array([[0, 1, 2]], np.float32), both, features), [[1, 2]])


def test_an_update_keeps_each_domain_with_its_site():
    manifest = with_sites(manifest_of(rows_of("7", "north"), domain="site"))
    assert sites_added(manifest, rows_of("west")) == {"west": "west"}
    assert sites_added(manifest, rows_of("west"), name="spring") == {"spring": "west"}
    assert sites_added(manifest, rows_of("07", "NORTH")) == {"7 (2)": "7", "north (2)": "north"}
    assert sites_added(manifest, rows_of("west").drop(columns="site"), name="east") == {"east": "east"}
    assert sites_added(manifest, rows_of("a", "b", rows=3)) == {"a": "a", "b": "b"}
    assert sites_added(manifest, rows_of("a", "b", "c", rows=1)) == {"new": "new"}
    manifest.domains[1] = manifest.domains[1].renamed("old")
    corrected = rows_of("north").drop(columns="site")
    assert sites_added(manifest, corrected, name="old", replacing=True) == {"old": "north"}


def test_an_update_of_one_period_is_named_by_it():
    manifest = manifest_of(rows_of("2025-01-05", "2025-02-05"), time="site", every="month")
    assert list(sites_added(manifest, rows_of("2025-03-05"))) == ["2025-03"]
    assert list(sites_added(manifest, rows_of("2025-03-05"), name="spring")) == ["spring"]


@pytest.mark.parametrize(("header", "are_periods"), [("store", False), ("Site No.", False), ("year", True)])
def test_the_header_decides_whether_2001_is_a_year(header, are_periods):
    table = rows_of(2001, 2002, 2003).rename(columns={"site": header})
    assert is_cut_by_time(manifest_of(save(table), domain=header)) == are_periods
