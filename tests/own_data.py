"""Tables and image folders as users might bring them."""

from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
from PIL import Image

import cltool

QUICK = {"train.steps": 60, "train.lr": 0.01, "train.batch_size": 32, "memory.batch_size": 32}
QUICK |= {"model.width": 32, "memory.size": 60, "methods.ranpac.width": 64}
COLOURS = {"blue": (30, 60, 200), "green": (40, 180, 60), "red": (200, 40, 40)}


def readings(site, rows=150, classes=("high", "low"), seed=0):
    """`level` tells the class, `drift` the site, and `shift` is a category."""
    random = np.random.default_rng([site, seed])
    labels = np.arange(rows) % len(classes)
    return pd.DataFrame(
        {
            "level": (10 * labels + random.normal(0, 1, rows)).round(2),
            "drift": (100 * site + random.normal(0, 5, rows)).round(2),
            "shift": random.choice(["day", "night"], rows),
            "state": np.take(classes, labels),
        }
    )


def save(frame, path="table.csv"):
    frame.to_csv(path, index=False)
    return path


def table_stream(sites=(1, 2), out="sites.h5", **options):
    source = save(pd.concat(readings(site, **options).assign(site=site) for site in sites), "sites.csv")
    return cltool.prepare("table", source=source, label="state", domain="site", out=out).path


def table_run(method="er", sites=(1, 2), settings=None, out="run", **options):
    stream = table_stream(sites, f"{out}.h5", **options)
    settings = (QUICK if method != "blend" else {}) | (settings or {})
    return cltool.train(method, "table", stream=stream, out=out, device="cpu", settings=settings)


def paint(folder, classes=("blue", "red"), count=10, seed=0):
    """folder/class/file, each image about its class's colour."""
    random = np.random.default_rng(seed)
    for name in classes:
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            pixels = random.normal(COLOURS[name], 15, (*random.integers(8, 40, 2), 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(Path(folder, name, f"{number}.png"))
    return folder


def image_stream(size=32):
    for seed, domain in enumerate(["indoors", "outdoors"]):
        paint(f"photos/{domain}", seed=seed)
    return cltool.prepare("images", source="photos", out="photos.h5", size=size).path


def demand(site, rows=300, scale=1, seed=0):
    """`sales` follows `price` and `shift`, with noise of about 1 in 50."""
    random = np.random.default_rng([site, seed])
    price, shift = random.uniform(1, 5, rows).round(2), random.choice(["day", "night"], rows)
    sales = scale * (80 - 12 * price + 15 * (shift == "day") + random.normal(0, 1, rows))
    return pd.DataFrame({"price": price, "drift": site + random.random(rows), "shift": shift, "sales": sales})


def demand_run(method="udil-plus", settings=None, out="run", scales=(1, 1)):
    frames = [demand(site, scale=scale) for site, scale in enumerate(scales, 1)]
    stream = cltool.prepare("table", source=frames, target="sales", out=f"{out}.h5").path
    settings = (QUICK | {"train.steps": 150} if method != "blend" else {}) | (settings or {})
    return cltool.train(method, "table", stream=stream, out=out, device="cpu", settings=settings)


def month(seed, rows=400, noise=0.3):
    """`y` follows `a` and, less so, `b`. `idle` and `region` tell nothing."""
    random = np.random.default_rng(seed)
    a, b, idle = random.normal(size=(3, rows)).round(4)
    y = (2 * a + 0.7 * b + random.normal(0, noise, rows) > 0).astype(int)
    return pd.DataFrame({"a": a, "b": b, "idle": idle, "region": random.choice(["NA", "EU"], rows), "y": y})


def run_on(*frames, method="auto", out="run", settings=None, **flags):
    """A domain of each frame, named m1, m2, ... The stream is deleted."""
    files = [save(frame, f"m{number}.csv") for number, frame in enumerate(frames, 1)]
    flags = flags if flags.keys() & {"label", "target"} else flags | {"label": "y"}
    stream = cltool.prepare("table", source=files, **flags).path
    results = cltool.train(
        method, stream=stream, out=out, settings=(QUICK if method != "auto" else {}) | (settings or {})
    )
    for file in (stream, *files):
        Path(file).unlink()
    return results


def stored_bytes(*folders):
    return b"".join(
        file.read_bytes() for folder in folders for file in Path(folder).rglob("*") if file.is_file()
    )


def visits(people=80, rows=25, seed=0):
    """Each person's address, year of birth, salary and area repeat on their rows. `y` follows the salary."""
    random = np.random.default_rng(seed)
    records = pd.DataFrame(
        {
            "email": [f"user{seed}.{number}@example.org" for number in range(people)],
            "born": random.integers(1940, 2005, people),
            "salary": random.integers(20_000, 90_000, people),
            "area": random.integers(1000, 9999, people),
        }
    )
    table = records.loc[random.permutation(people * rows) % people].reset_index(drop=True)
    amount = random.gamma(4, 10, len(table)).round(2)
    return table.assign(amount=amount, y=(amount / 20 + table.salary / 20_000 > 4.7).astype(int))


def stored_arrays(run):
    """Return every array of numbers in a run, by its file and its key."""
    return {
        (str(file.relative_to(run)), key): array
        for file in sorted(Path(run).rglob("*.safetensors"))
        for key, array in safetensors.numpy.load_file(file).items()
    }
