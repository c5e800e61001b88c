"""Rewrites the end of settings.md from the settings' own definitions."""

from pathlib import Path

import cltool
from cltool.text import as_typed

PAGE = Path(__file__).with_name("settings.md")
HEADING = "## Every setting\n"


def page() -> str:
    rows = [["Setting", "Default", "Only for", "Meaning"], ["---"] * 4]
    for each in cltool.list_settings():
        default = "" if each.default == () else f"`{as_typed(each.default)}`"
        rows.append([f"`{each.name}`", default, ", ".join(each.only_for), each.description])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    note = "`python docs/list_settings.py` writes this table. A preset's values replace these defaults."
    return f"{PAGE.read_text(encoding='utf-8').partition(HEADING)[0]}{HEADING}\n{note}\n\n{table}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
