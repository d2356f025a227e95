"""The usual remedy for each known pattern, in one sentence."""

from simkit.engine.causes.handling import Trouble
from simkit.kernel.history import Violation

UNKNOWN_CREATE = (
    "Store a unique name before the create, and look that name up before creating again."
)
UNKNOWN_WRITE = "After a write with no answer, read the resource to see whether it took effect."
FAILED_READ = "A read that fails means unknown, not gone or zero: change nothing, and ask again."
FAILED_REMOVAL = "Keep the record, and go on trying, until the vendor says that it is gone."
FAILED_LOAD = "State that cannot be read is not empty: stop, or read it again."
FAILED_SAVE = "Store the intent before the call, and keep trying a save that failed."
TORN_FILE = "Write a temporary file, fsync it, and rename it over the old one."
LISTING = "Keep your own record of what you made, and get a missing one by id before replacing it."
RACE = "Hold a lock that other processes see, such as a file lock, and read the state under it."
SECOND_RUN = "Before a create, look for what an earlier run made, by its name or a stored id."
TIMEOUT = "Give every request a timeout, and treat one that runs out as an unknown outcome."
DEADLINE = "Give the wait a deadline, and then remove what was made and fail."
BY_FAULT = {
    "repeated-row": "Key what a listing returns by its id, since pages can overlap.",
    "reordered-list": "Sort a listing yourself before you rely on its order.",
    "boot-failure": "Count a machine in any state, and destroy one that is not working in time.",
    "preemption": "Compare your records with the vendor's, and destroy or restart what stopped.",
    "server-delete": "Compare your records with the vendor's, and drop one that it says is gone.",
    "server-change": "Compare the config with what the server has, not with what you last sent.",
}
BY_RULE = {
    "no-false-drift": "Compare only the fields that you set, in the form in which you sent them.",
}


def for_trouble(trouble: Trouble, violation: Violation) -> str:
    operation, call = trouble.operation.lower(), trouble.call
    if trouble.outcome == "unknown":
        is_create = operation.endswith((".create", ".add")) or operation.startswith("post ")
        return UNKNOWN_CREATE if is_create else UNKNOWN_WRITE
    if operation.startswith("get ") or (call is not None and not call.writes):
        is_harmful = violation.harm in ("damage", "leak")
        return FAILED_READ if is_harmful else ""
    is_removal = operation.endswith((".destroy", ".delete")) or operation.startswith("delete ")
    return FAILED_REMOVAL if is_removal and violation.harm == "leak" else ""
