"""Damage to bytes in transit, for every fake that carries weights."""

from simkit.faults.backend import Choose


class Wire:
    """Damage to tensor data shows only in a checksum. Damage to a header may break a parser."""

    def __init__(self) -> None:
        self._aim: str | None = None

    def arm(self, choose: Choose, *, has_headers: bool = True) -> tuple[str, object]:
        self._aim = "header" if has_headers and choose(2) else "tensor data"
        return f"will flip a bit in the next {self._aim} that it sends", None

    def carry(self, data: bytes, *, has_tensors: bool = True) -> bytes:
        if self._aim is None or not data or (self._aim != "header" and not has_tensors):
            return data
        damaged = bytearray(data)
        damaged[min(len(data) // 10, 20) if self._aim == "header" else -1] ^= 1
        self._aim = None
        return bytes(damaged)
