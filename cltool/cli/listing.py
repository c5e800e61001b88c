from enum import StrEnum
from typing import Annotated

from typer import Argument

import cltool
from cltool.cli import options
from cltool.cli.output import print_json, print_table
from cltool.cli.runtime import command_runtime
from cltool.loading import load_plugins
from cltool.text import as_typed


class Topic(StrEnum):
    methods = "methods"
    presets = "presets"
    settings = "settings"


def command(
    topic: Annotated[
        Topic | None, Argument(case_sensitive=False, help="Default: methods and presets.")
    ] = None,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Show the methods, the presets or the settings."""
    with command_runtime(as_json, debug):
        load_plugins(plugin or ())
        topics = [topic] if topic else [Topic.methods, Topic.presets]
        found = {each.value: getattr(cltool, f"list_{each}")() for each in topics}
        if as_json:
            print_json(found)
        elif topic is Topic.settings:
            rows = ([s.name, as_typed(s.default), ", ".join(s.only_for), s.description] for s in found[topic])
            print_table(["setting", "default", "only for", "meaning"], rows)
        else:
            for name, choices in found.items():
                print_table(
                    [name.removesuffix("s"), "description"], ([c.name, c.description] for c in choices)
                )
