"""Where a command's datagrams go instead of the network.

To connect a datagram socket sends nothing, and programs do it to learn their own address. So the
socket is swapped for one that leads here. A look-up of a name is answered with a made-up address,
which gives the name back if the command then connects to it. Anything else is an attempt.
"""

import ipaddress
import os
import socket
import struct
from collections.abc import Mapping, Sequence

_LOOPBACK = "127.0.0.1"
# The range is set aside for tests, and fake machines have the start of it.
_MADE_UP = ipaddress.IPv4Address("198.19.128.1")
_HEADER = struct.Struct("!6H")
_VERSIONS = {1: 4, 28: 6}  # Of IP, for each type of question that asks for an address.
_NOT_A_QUESTION, _ANSWER, _THE_NAME_ASKED = 0xF800, 0x8180, 0xC00C


class DatagramSink:
    def __init__(self, addresses: Mapping[str, Sequence[str]]) -> None:
        self._addresses = {socket.gethostname().lower(): [_LOOPBACK], **addresses}
        self._given = [*self._addresses]
        self._names = {it: name for name, found in addresses.items() for it in found}
        self._meant: dict[int, tuple[str, str]] = {}
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((_LOOPBACK, 0))
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def name_of(self, address: str) -> str:
        return self._names.get(address, address)

    def stand_in(self, family: int, flags: int, place: str, who: str) -> socket.socket:
        """For the socket that `who` meant to connect to `place`."""
        made = socket.socket(family, socket.SOCK_DGRAM)
        host = _LOOPBACK if family == socket.AF_INET else f"::ffff:{_LOOPBACK}"
        made.connect((host, self._socket.getsockname()[1]))
        made.setblocking(not flags & os.O_NONBLOCK)
        self._meant[made.getsockname()[1]] = place, who
        return made

    def receive(self) -> list[tuple[str, str]]:
        """Answers the look-ups that are waiting. Returns the place and sender of all else."""
        others: list[tuple[str, str]] = []
        while True:
            try:
                data, sender = self._socket.recvfrom(2**16)
            except BlockingIOError:
                return others
            if sender[1] in self._meant:
                try:
                    self._socket.sendto(self._answer(data), sender)
                except (ValueError, IndexError, struct.error):
                    others.append(self._meant[sender[1]])

    def _answer(self, data: bytes) -> bytes:
        number, flags, questions, answers, _, _ = _HEADER.unpack_from(data)
        if flags & _NOT_A_QUESTION or (questions, answers) != (1, 0):
            raise ValueError("it is not a look-up")
        labels, at = [], _HEADER.size
        while size := data[at]:
            labels.append(data[at + 1 : at + 1 + size].decode("ascii").lower())
            at += 1 + size
        kind, _ = struct.unpack_from("!HH", data, at + 1)
        found = self._look_up(".".join(labels)) if kind in _VERSIONS else []
        records = [
            struct.pack("!HHHIH", _THE_NAME_ASKED, kind, 1, 0, len(it.packed)) + it.packed
            for it in map(ipaddress.ip_address, found)
            if it.version == _VERSIONS[kind]
        ]
        header = _HEADER.pack(number, _ANSWER, 1, len(records), 0, 0)
        return header + data[_HEADER.size : at + 5] + b"".join(records)

    def _look_up(self, name: str) -> Sequence[str]:
        if name not in self._addresses:
            # A resolver may try the name with each of the machine's search domains first.
            if any(name.startswith(f"{known}.") for known in self._given):
                return []
            address = str(_MADE_UP + len(self._addresses))
            self._addresses[name], self._names[address] = [address], name
        return self._addresses[name]
