"""What an exported model's metadata says about reading data for it."""

from cltool.data.manifest import DomainInfo, Manifest, Stored, TableSchema
from cltool.onnx_export.columns import ColumnInput

SCHEMA_KEY = "schema"


class InputSchema(Stored):
    manifest: Manifest
    columns: list[ColumnInput]
    """Empty unless the model was exported by name."""


def without_domains(manifest: Manifest) -> Manifest:
    """Keep what reading needs. The domains' sizes, dates and hashes are not for those who get the model."""
    placeholder = DomainInfo(name="", train=1, test=1, classes=[])  # a manifest needs one domain
    table = manifest.table and TableSchema(columns=manifest.table.columns, used=0, skipped={})
    return manifest.model_copy(update={"domains": [placeholder], "table": table})
