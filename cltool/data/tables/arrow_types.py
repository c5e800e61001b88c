"""Any type of Arrow's or pandas', as one of the few that `cells` knows."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cltool.data.tables.cells import Cells, from_values

types = pa.types


def from_arrow(cells: Cells, field: Any = None) -> Cells:
    """`field` tells what a column means where Arrow does not know its extension type."""
    kind, facts = cells.type, (field and field.metadata) or {}
    if isinstance(kind, pa.ExtensionType):
        facts = {b"ARROW:extension:name": kind.extension_name.encode()}
        facts[b"ARROW:extension:metadata"], cells = kind.__arrow_ext_serialize__(), cells.storage
    if (name := facts.get(b"ARROW:extension:name")) in (b"pandas.period", b"pandas.interval"):
        return _periods_or_intervals(cells, name, json.loads(facts[b"ARROW:extension:metadata"]))
    kind = cells.type
    if types.is_dictionary(kind):
        values = from_arrow(cells.dictionary)
        decoded = values.take(cells.indices)
        is_name = types.is_string(values.type) or types.is_integer(values.type)
        return decoded.dictionary_encode() if is_name else decoded
    if types.is_run_end_encoded(kind):
        return from_arrow(pc.run_end_decode(cells))
    if types.is_struct(kind) and {part.name for part in kind} == {"bytes", "path"}:  # a hub's image or sound
        content, path = (cells.flatten()[kind.get_field_index(part)] for part in ("bytes", "path"))
        return from_arrow(path if content.null_count == len(content) else content)
    if types.is_float16(kind):  # by its shortest digits, as a text file has it
        return pa.array(cells.to_numpy(zero_copy_only=False).astype(str).astype(np.float64), from_pandas=True)
    if types.is_string_view(kind) or types.is_large_string(kind) or types.is_null(kind):
        return cells.cast(pa.string())
    if types.is_binary_view(kind):
        return cells.cast(pa.binary())
    if types.is_time(kind):
        return pc.replace_substring_regex(cells.cast(pa.string()), r"\.0+$", "")
    if types.is_nested(kind) or types.is_interval(kind) or isinstance(kind, pa.BaseExtensionType):
        return from_values(cells.to_pylist())
    return cells


def _periods_or_intervals(cells: Cells, name: bytes, facts: dict[str, str]) -> Cells:
    values: list[Any] = cells.to_pylist()
    if name == b"pandas.period":
        return from_values([None if n is None else pd.Period(ordinal=n, freq=facts["freq"]) for n in values])
    closed: Any = facts["closed"]
    return from_values([ends and pd.Interval(ends["left"], ends["right"], closed) for ends in values])


def from_pandas(column: "pd.Series[Any]") -> Cells:
    with suppress(pa.ArrowException, OverflowError, TypeError):
        return from_arrow(pa.table({"": column})[0].combine_chunks())
    return from_values(column.astype(object).where(column.notna(), None).tolist())


def class_names(schema: Any) -> dict[str, Cells]:
    """Of the columns of codes in a file that Hugging Face's datasets wrote."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: pa.array(list(map(str, features[name]["names"])), pa.string())
            for name, kind in zip(schema.names, schema.types, strict=True)
            if types.is_integer(kind) and "names" in features.get(name, ())
        }
    return {}


def named(codes: Cells, names: Cells) -> Cells:
    """-1 stands for a label that is kept secret."""
    return names.take(pc.if_else(pc.less(codes, 0), None, codes)).dictionary_encode()
