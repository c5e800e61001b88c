"""The names of a run's files and folders. docs/formats.md says what each holds."""

INFO = "run.json"
HISTORY = "history.json"
RESULTS = "results.json"
ROLES = "sweep.json"
CHECKPOINTS = "checkpoints"
UNDONE = "undone"
REPLACED = "replaced-"
OF_A_RUN = (INFO, HISTORY, RESULTS, ROLES, CHECKPOINTS, UNDONE)

# A change that has been made, but whose files are not yet in their places, is in one of these folders.
PENDING = "pending"
PENDING_RUN = "pending-run"

RECORD = "record.json"
SNAPSHOT = "snapshot.json"
INTERVALS = "intervals"

# A version keeps these kinds of arrays of the domain that it learned.
TEST = "test"
FINGERPRINTS = "rows"
SYNTHETIC = "stand-ins"
EXPERT = "expert"
KEPT = "kept"
# Beside kept rows, these two are made without the test rows.
SCORING_SYNTHETIC = "scoring-stand-ins"
SCORING_EXPERT = "scoring-expert"
OF_A_DOMAIN = (TEST, FINGERPRINTS, SYNTHETIC, EXPERT, KEPT, SCORING_SYNTHETIC, SCORING_EXPERT)


def domain_part(kind: str, number: int) -> str:
    return f"{kind}-{number + 1}"


def folder_of(version: int) -> str:
    return f"{CHECKPOINTS}/{version:03}"
