from enum import IntEnum


class ExitCode(IntEnum):
    PASS = 0
    BROKEN_RULE = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    KIT_FAULT = 4
    INTERRUPTED = 130


BY_VERDICT = {
    "pass": ExitCode.PASS,
    "fail": ExitCode.BROKEN_RULE,
    "inconclusive": ExitCode.INCONCLUSIVE,
}
