"""NIXL's notifications as notices. They name their sender, and may be larger than one notice."""

import itertools
import struct
import threading
from collections import defaultdict

import peerlane

HEADER = struct.Struct("<QIH")  # The notification's number, the parts that follow, and the name's length.
PART_BYTES = 60 << 10
MOST_NAME_BYTES = 1024


def to_bytes(message: bytes | str) -> bytes:
    if not isinstance(message, bytes | bytearray | str):
        raise TypeError(f"a notification must be bytes or str, not {type(message).__name__}")
    return message.encode() if isinstance(message, str) else bytes(message)


class Mailbox:
    def __init__(self, context: peerlane.Context, name: str) -> None:
        self._context = context
        self._name = name.encode()
        if not 0 < len(self._name) <= MOST_NAME_BYTES:
            raise ValueError(f"an agent's name must have 1 to {MOST_NAME_BYTES} bytes")
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._unfinished: dict[peerlane.Peer, dict[int, bytes]] = defaultdict(dict)

    def pack(self, message: bytes) -> list[bytes]:
        """The notices, which must arrive in this order."""
        number = next(self._numbers)
        parts = [message[at : at + PART_BYTES] for at in range(0, len(message), PART_BYTES)] or [b""]
        return [
            HEADER.pack(number, len(parts) - count, len(self._name)) + self._name + part
            for count, part in enumerate(parts, start=1)
        ]

    def collect(self) -> dict[str, list[bytes]]:
        messages: dict[str, list[bytes]] = {}
        with self._lock:
            while event := self._context.next_event(timeout=0):
                if event.kind == "lost":
                    self._unfinished.pop(event.peer, None)
                    continue
                number, following, name_bytes = HEADER.unpack_from(event.data)
                body = event.data[HEADER.size :]
                unfinished = self._unfinished[event.peer]
                message = unfinished.pop(number, b"") + body[name_bytes:]
                if following:
                    unfinished[number] = message
                else:
                    messages.setdefault(body[:name_bytes].decode(), []).append(message)
        return messages


def send(
    peer: peerlane.Peer, notices: list[bytes], after: list[peerlane.Transfer]
) -> list[peerlane.Transfer]:
    sent = []
    for notice in notices:
        after = [peer.notify(notice, after=after)]
        sent += after
    return sent
