"""Tables of images, which hold their paths, their IDs or their bytes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from cltool.data.images.files import SUFFIXES
from cltool.data.images.indexes import on_disk
from cltool.data.images.picture import Picture
from cltool.data.names import loose, natural, tidy
from cltool.data.own.paths import files_below, lineage
from cltool.data.own.sides import side_named, sides_among
from cltool.data.settings import Dialect, ImagesSettings
from cltool.data.tables.cells import as_text
from cltool.data.tables.files import Table
from cltool.data.tables.header import find_columns
from cltool.errors import InputError


def in_table(
    source: Path, named: tuple[str, int], settings: ImagesSettings, labelled: bool, is_later: bool
) -> list[Picture]:
    """`named` is the domain and the side that the table's own name gives."""
    if labelled and not settings.label:
        raise InputError(f"{source} is taken as a table of images. Name its column of classes with --label.")
    roles = {role: name for role in ("path", "label", "domain", "split") if (name := getattr(settings, role))}
    table = Table(source, list(roles.values()), Dialect(encoding=settings.encoding))
    optional = ("domain", "split") if is_later else ()
    table.require([name for role, name in roles.items() if labelled and role not in optional])
    own = find_columns(table.names, roles.values())
    cells, embedded = _cells(table, own.values() if settings.path in own else table.names)
    name, usual_side = named
    candidates = (
        [own[settings.path]] if settings.path and settings.path in own else cells.keys() - own.values()
    )
    paths = [
        column for column in candidates if column in embedded or cells[column][0].lower().endswith(SUFFIXES)
    ]
    if not paths:
        files = _files_by_stem(source.parent, usual_side)
        paths = [column for column in candidates if _are_ids(cells[column], files)]
        for column in paths:
            cells[column] = [files.get(cell) or files.get(loose(cell), cell) for cell in cells[column]]
    if len(paths) != 1:
        raise InputError(
            f"{source} has {len(paths)} columns of image files. Name one with --set stream.path=COLUMN."
        )
    columns = {role: own[column] for role, column in roles.items() if labelled and column in own} | {
        "path": paths[0]
    }
    pictures, usual_domain = [], (*lineage(source.parent), *filter(None, [name]))
    for number, fields in enumerate(zip(*(cells[column] for column in columns.values()), strict=True), 1):
        if "" in fields:
            raise InputError(
                f"Row {number:,} of {source} has no '{list(columns.values())[fields.index('')]}'."
            )
        row = dict(zip(columns, fields, strict=True))
        side = side_named(row["split"], str(source)) if "split" in row else usual_side
        domain = (row["domain"],) if "domain" in row else usual_domain
        picture = Picture(source, row["path"].replace("\\", "/"), domain, row.get("label", ""), side)
        pictures.append(picture if paths[0] in embedded else on_disk(source, picture))
    return sorted(pictures, key=lambda picture: natural(picture.domain[-1]))


def _cells(table: Table, columns: Collection[str]) -> tuple[dict[str, list[str]], set[str]]:
    """As text, and the columns of bytes. Such a cell is named by its column and row, as in image/17."""
    cells: dict[str, list[str]] = {column: [] for column in columns}
    embedded = set()
    for block in table.blocks(cells):
        for column, values in cells.items():
            if "binary" in str(block[column].type):
                embedded.add(column)
                rows = enumerate(block[column].is_valid().to_pylist(), len(values) + 1)
                values += [f"{column}/{row}" if is_filled else "" for row, is_filled in rows]
            else:
                values += [tidy(cell or "") for cell in as_text(block[column]).to_pylist()]
    return cells, embedded


def embedded_files(source: Path, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
    column, wanted = next(iter(names)).rpartition("/")[0], set(names)
    table = Table(source, [column], Dialect())
    cells = (cell for block in table.blocks([column]) for cell in block[column])
    for row, cell in enumerate(cells, 1):
        if f"{column}/{row}" in wanted:
            yield f"{column}/{row}", cell.as_py()


def _files_by_stem(folder: Path, side: int) -> dict[str, str]:
    """The images below `folder` whose names are their own, there or within the folder of that `side`."""
    files = [file.relative_to(folder) for file in files_below(folder) if file.suffix.lower() in SUFFIXES]
    sides = sides_among({file.parts[0] for file in files})
    found: dict[str, list[Path]] = {}
    for file in [file for file in files if sides[file.parts[0]][1] == side] or files:
        for stem in {file.stem, loose(file.stem), file.with_suffix("").as_posix()}:
            found.setdefault(stem, []).append(file)
    return {stem: namesakes[0].as_posix() for stem, namesakes in found.items() if len(namesakes) == 1}


def _are_ids(cells: Sequence[str], files: Mapping[str, str]) -> bool:
    """Whether most rows name a file of their own. A column of small numbers names the same few again."""
    return len({cell for cell in cells if cell in files or loose(cell) in files}) > len(cells) / 2
