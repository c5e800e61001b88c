"""Finding the domain that the data of an update takes the place of."""

from cltool.data.alignment import positions
from cltool.data.manifest import Manifest
from cltool.data.names import loose, position_of, some, tidy
from cltool.data.own.frame import DataSource
from cltool.data.own.new_data import reader_for
from cltool.data.own.paths import stem
from cltool.data.settings import Dialect
from cltool.data.sites import site_of
from cltool.errors import InputError
from cltool.runs.loaded_run import LoadedRun


def place_to_take(
    loaded: LoadedRun, data: DataSource, given_name: str | None, dialect: Dialect, replaces: bool
) -> int | None:
    """Find the domain that the data replaces: by request, or because it has a forgotten one's name."""
    summaries = loaded.state.summaries
    places = {own.name: n for n, own in enumerate(summaries) if replaces or own.is_forgotten}
    if not places:
        return None
    names = list(places)
    name = tidy(given_name or "") or _name_among(names, loaded.manifest, data, dialect, replaces)
    if replaces:
        name = names[position_of("domain to replace (see --name)", name, names)]
    return places.get(name)


def _name_among(
    names: list[str], manifest: Manifest, data: DataSource, dialect: Dialect, replaces: bool
) -> str:
    """Return the name of data that has no --name: its one period or site, or else its file's.

    The file's also serves if only that is among `names`, as it is for a domain whose data lacked the column.
    """
    own = reader_for(manifest, data).own_names(data, manifest, dialect)
    if len(own) != 1:
        return stem(data)
    by_rows, by_file = positions([*own, stem(data)], names)
    if by_rows < 0 and by_file >= 0:
        return stem(data)
    of_site = [
        each.name for each in manifest.domains if loose(site_of(manifest, each) or "") == loose(own[0])
    ]
    if replaces and len(of_site) > 1:
        raise InputError(f"The site '{own[0]}' has the domains {some(of_site)}. Choose one with --name.")
    return names[by_rows] if by_rows >= 0 else own[0]
