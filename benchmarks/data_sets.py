"""The real tables: each one's file, its metric, and how `prepare` reads it."""

from typing import Any

SETS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "gas": ("gas_drift.csv.gz", "acc", {"label": "gas", "domain": "batch"}),
    "electricity": ("elec2.csv.gz", "auc", {"label": "class", "chunks": 10}),
    "flights": ("flights.csv.gz", "auc", {"label": "late", "time": "departure", "every": "month"}),
    "bank": ("bank.csv.gz", "auc", {"label": "y", "chunks": 10, "drop": ["duration"]}),
}
BIKE = {"target": "cnt", "time": "dteday", "every": "quarter", "drop": ["instant", "casual", "registered"]}
