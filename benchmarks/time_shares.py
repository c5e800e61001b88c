"""Where the wall time of a `train` command goes, from before torch is loaded. Takes that command's words."""

import sys
from collections import Counter
from pkgutil import resolve_name
from time import perf_counter
from typing import Any

PARTS = {
    "training steps": "cltool.neural.training.trainer:Trainer._take_steps",
    "scoring": "cltool.runs.training:score_test",
    "loading domains": "cltool.runs.training:load_domain",
    "checkpoints": "cltool.runs.folder:Run.save_checkpoint",
}
seconds: Counter[str] = Counter()


def time_calls(title: str, place: str) -> None:
    owner, _, name = place.replace(":", ".").rpartition(".")
    function = resolve_name(place)

    def timed(*args: Any) -> Any:
        start = perf_counter()
        result = function(*args)
        seconds[title] += perf_counter() - start
        return result

    setattr(resolve_name(owner), name, timed)


if __name__ == "__main__":
    start = perf_counter()
    for part in PARTS.items():
        time_calls(*part)
    resolve_name("cltool.cli.app:app")(["train", *sys.argv[1:]], standalone_mode=False)
    total = perf_counter() - start
    seconds["start-up and the rest"] = total - seconds.total()
    print(f"{total:.0f} s:", ", ".join(f"{title} {part / total:.1%}" for title, part in seconds.items()))
