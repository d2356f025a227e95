"""What to say when an optional dependency is missing."""


def missing_extra(who: str, extra: str) -> str:
    # By path, since the name simkit in the package index is another project's.
    return f"{who} needs the {extra} extra; in simkit's folder: pip install '.[{extra}]'"
