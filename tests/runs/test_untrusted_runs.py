"""Files that declare more than they hold, or point outside themselves."""

import gzip
import json
import sys
import tarfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import h5py
import numpy as np
import pytest
from faults import little_memory, run_with
from helpers import make_stream, reseal, snapshot, train_small
from openpyxl import Workbook

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")


def refusal(line):
    code, log = run_with(little_memory, line)
    assert code == 2, log
    return log


@pytest.mark.parametrize(
    "settings",
    [
        {"model.width": 10**6},
        {"model.width": 1000, "model.depth": 10_000},
        {"model.depth": 10**10},
        {"memory.size": 10**10, "memory.policy": "reservoir"},
    ],
)
def test_a_run_cannot_declare_a_model_that_it_does_not_hold(settings):
    train_small(stream=make_stream())
    reseal("run/run.json", lambda info: info["settings"].update(settings))
    assert ("model.depth" if settings.get("model.depth") == 10**10 else "far larger model") in refusal(
        "eval run --device cpu"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [({"learned": 10**12}, "does not fit"), ({"parts": {"../../../stream.h5": ""}}, "damaged")],
)
def test_a_record_cannot_declare_domains_or_name_files_elsewhere(change, message):
    train_small(stream=make_stream())
    reseal("run/checkpoints/003/record.json", lambda record: record.update(change))
    assert message in refusal("eval run --device cpu")


@pytest.mark.parametrize(
    "part", ["run.json", "checkpoints", "checkpoints/001", "checkpoints/001/state.safetensors"]
)
def test_a_run_cannot_link_outside_itself(part, cli):
    train_small(stream=make_stream())
    Path("outside").mkdir()
    Path("run", part).symlink_to(Path("run", part).rename("outside/moved").resolve())
    before = snapshot("outside")
    assert "is a link" in cli("eval run", exits=2).stderr
    cli(
        "train er --preset hdballs-tiny --stream stream.h5 --out run --force --stop-after 1",
        exits=2 * (part == "run.json"),
    )
    assert snapshot("outside") == before


def test_a_stream_cannot_count_one_array_many_times():
    with h5py.File(make_stream(sizes=[50_000]), "r+") as file:
        manifest = json.loads(file.pop("manifest")[()])
        file["manifest"] = np.bytes_(json.dumps(manifest | {"domains": manifest["domains"] * 2000}))
        for number in range(1, 2000):
            file[f"domains/{number}"] = file["domains/0"]
    assert "declares more data" in refusal(
        "train joint --preset hdballs-tiny --stream stream.h5 --device cpu"
    )


def test_tables_past_a_limit():
    Path("line.csv.gz").write_bytes(
        gzip.compress(b"x,y\n" + b"1,a\n" * 200) + gzip.compress(b"1" * 2**20) * 1000
    )
    Path("wide.csv").write_text(",".join(["y", *(f"x{n}" for n in range(100_001))]) + "\n")
    Path("long.csv").write_text("x,y,site\n" + "".join(f"1,a,{n}\n" for n in range(10_001)))
    book = Workbook()
    for row in [["x", "y"]] + [[1, "a"]] * 2000:
        book.active.append(row)
    book.active["XFD1048576"] = "stray"
    book.save("sparse.xlsx")
    for source, cause in {
        "line.csv.gz": "characters in a line",
        "wide.csv": "100,002 columns",
        "long.csv --domain site": "10,001 values",
        "sparse.xlsx": "cells in",
    }.items():
        assert cause in refusal(f"prepare table --label y --source {source}")


def test_archives_that_declare_too_much():
    with ZipFile("big.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("site/class/a.png", "small")
        archive.writestr("site/other/b.png", "small")
        archive.infolist()[0].file_size = 10**11
    assert "bytes in site/class/a.png" in refusal("prepare images --source big.zip")
    name = tarfile.TarInfo("name")
    name.type, name.size = tarfile.GNUTYPE_LONGNAME, 10**11
    Path("big.tar").write_bytes(name.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    assert "big.tar is no readable" in refusal("prepare images --source big.tar")
