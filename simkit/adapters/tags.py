"""The port's tags on a cloud whose own have keys and values: "team=vision", or a bare "spot"."""


def split_tag(tag: str) -> tuple[str, str]:
    key, _, value = tag.partition("=")
    return (key, value) if value else (tag, "")


def joined_tag(key: str, value: str) -> str:
    return f"{key}={value}" if value else key
