"""What to say when an optional dependency is missing."""


def missing_extra(who: str, extra: str) -> str:
    # pip keeps the simkit that is installed, whether from a folder or a wheel, and adds to it.
    return f"{who} needs the {extra} extra: pip install 'fleet-simkit[{extra}]'"
