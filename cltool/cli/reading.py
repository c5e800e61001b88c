"""The options that say how a table is read, for every command that reads one."""

from collections.abc import Callable, Collection
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Option

Command = Callable[..., None]
Reading = dict[str, Any]
"""The reading options that the user gave, as keyword arguments for the command's function."""


def _declare(
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Of a table that is not UTF-8, such as cp1252.")
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar=".|,", help="A table's decimal mark, where it is ambiguous.")
    ] = None,
    missing: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="A value that means missing, or COLUMN=VALUE; repeatable."),
    ] = None,
    date_format: Annotated[
        str | None, Option(metavar="FORMAT", help="Of ambiguous dates, such as %d/%m/%Y.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    absent: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Take it as missing if it is gone; repeatable.")
    ] = None,
    skip_unlabelled: Annotated[
        bool, Option("--skip-unlabelled", help="Leave out and count rows without a label.")
    ] = False,
) -> None:
    """Declare the options in Typer's form. Only the signature is used."""


def with_reading_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Put the options in the place of a command's keyword-only parameter `reading`, and collect them in it.

    Typer finds a command's options in its signature, so that is what this changes.
    """
    offered = [each for each in signature(_declare).parameters.values() if each.name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def collecting(**flags: Any) -> None:
            reading = {}
            for option in offered:
                value = flags.pop(option.name)
                if value != option.default:
                    reading[option.name] = value
            command(**flags, reading=reading)

        parameters: list[Parameter] = []
        for own in signature(command).parameters.values():
            if own.name == "reading":
                parameters += [each.replace(kind=own.kind) for each in offered]
            else:
                parameters.append(own)
        collecting.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
        collecting.__annotations__ = {each.name: each.annotation for each in parameters}
        return collecting

    return decorate
