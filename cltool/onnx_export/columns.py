"""The inputs of a model that is exported by name: one for each column, which takes clean values.

The graph parses no text. A caller who prepares a column wrongly must get an error and not another prediction,
so an input has its column's own name only if that column's cells are clean values already.
"""

from collections.abc import Collection
from typing import Literal

from cltool.data.manifest import Column, ColumnSchema, Manifest, Stored


class ColumnInput(Stored):
    name: str
    """Of the graph's input."""
    column: str
    kind: Literal["number", "category", "date"]
    dtype: Literal["float32", "float64", "object"]


def column_inputs(manifest: Manifest, reserved: Collection[str]) -> list[ColumnInput]:
    """List the inputs. None gets a `reserved` name, nor the name of another column."""
    schemas = {schema.name: schema for schema in manifest.column_schemas()}
    inputs: dict[str, ColumnInput] = {}
    for column in manifest.inputs.columns or ():
        if column.calendar:
            for date in column.calendar.sources:
                inputs[date] = ColumnInput(
                    name=f"{date} (unix seconds)", column=date, kind="date", dtype="float64"
                )
        elif column.categories is not None:
            inputs[column.name] = ColumnInput(
                name=column.name, column=column.name, kind="category", dtype="object"
            )
        else:
            inputs[column.name] = _number_input(column, schemas[column.name])
    taken = {*reserved, *inputs}
    named = []
    for each in inputs.values():
        name = each.name
        while name in reserved or (name in taken and name != each.column):
            name += " (input)"
        taken.add(name)
        named.append(each.model_copy(update={"name": name}))
    return named


def _number_input(column: Column, schema: ColumnSchema) -> ColumnInput:
    """Most libraries turn $1,200 into NaN, which the graph could not tell from a missing value."""
    needs_parsing = schema.is_formatted or schema.unit or schema.decimal == ","
    return ColumnInput(
        name=f"{column.name} (number)" if needs_parsing else column.name,
        column=column.name,
        kind="number",
        dtype="float64" if column.offset else "float32",
    )
