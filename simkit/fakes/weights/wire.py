"""Damage to bytes in transit, for every fake that carries weights."""

from simkit.faults.backend import Choose


class Wire:
    def __init__(self) -> None:
        self._share: float | None = None

    def arm(self, choose: Choose, *, anywhere: bool = True) -> tuple[str, object]:
        # The end of a file is tensor data, where only a checksum shows damage. The start is not.
        self._share = (1.0, 0.1)[choose(2) if anywhere else 0]
        return "will flip a bit in the next transfer", None

    def carry(self, data: bytes) -> bytes:
        share, self._share = self._share, None
        if share is None or not data:
            return data
        damaged = bytearray(data)
        damaged[int(share * (len(data) - 1))] ^= 1
        return bytes(damaged)
