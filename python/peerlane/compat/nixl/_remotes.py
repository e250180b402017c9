"""Agents' metadata, and the remote agents that have been loaded from it."""

import json
import threading
from dataclasses import dataclass
from typing import NamedTuple

import peerlane
from peerlane.compat.nixl._errors import (
    nixlInvalidParamError,
    nixlMismatchError,
    nixlNotAllowedError,
    nixlNotFoundError,
    translated,
)
from peerlane.compat.nixl._memory import Bank, Directory, Range

FORMAT = "peerlane.compat.nixl 1"


class Metadata(NamedTuple):
    name: str
    address: str
    banks: dict[str, list[Range]]  # By token.

    def encode(self) -> bytes:
        return json.dumps([FORMAT, *self]).encode()

    @staticmethod
    def decode(encoded: bytes) -> "Metadata":
        try:
            format, name, address, banks = json.loads(encoded)
            if format == FORMAT:
                ranges = {token: [Range(*map(int, each)) for each in bank] for token, bank in banks.items()}
                return Metadata(str(name), str(address), ranges)
        except (ValueError, TypeError, AttributeError):
            pass
        raise nixlMismatchError(f"this is not metadata of {FORMAT!r}: it is cut short, or not peerlane's")


@dataclass(eq=False)
class Remote:
    name: str
    address: str
    peer: peerlane.Peer
    directory: Directory
    is_removed: bool = False

    def check_loaded(self) -> None:
        if self.is_removed:
            raise nixlNotFoundError(f"the agent {self.name!r} has been removed since this was prepared")


class Remotes:
    """By name. The agent itself is among them, for transfers within it."""

    def __init__(self, context: peerlane.Context, own_name: str) -> None:
        self._context = context
        self._own_name = own_name
        self._lock = threading.Lock()
        self._loaded: dict[str, Remote] = {}

    def __getitem__(self, name: str | bytes) -> Remote:
        name = _text(name)
        if name == self._own_name and name not in self._loaded:
            address = self._context.address
            self._loaded.setdefault(
                name, Remote(name, address, self._context.connect(address), Directory([]))
            )
        if remote := self._loaded.get(name):
            return remote
        raise nixlNotFoundError(f"no agent {name!r} is known; pass its metadata to add_remote_agent")

    def add(self, encoded: bytes) -> str:
        name, address, banks = Metadata.decode(encoded)
        if name == self._own_name:
            raise nixlInvalidParamError(f"the metadata has this agent's own name, {name!r}")
        try:
            peer = self._context.connect(address)
            opened = (self._open(token, ranges) for token, ranges in banks.items())
            directory = Directory(bank for bank in opened if bank)
        except (peerlane.Error, ValueError) as error:
            raise translated(error) from error
        with self._lock:
            known = self._loaded.get(name)
            if known is None or not known.peer.connected:
                self._loaded[name] = Remote(name, address, peer, directory)
            elif known.address == address:
                known.directory = directory
            else:
                raise nixlNotAllowedError(f"another agent called {name!r} is loaded; remove that one first")
        return name

    def remove(self, name: str | bytes) -> None:
        with self._lock:
            if _text(name) != self._own_name and (remote := self._loaded.pop(_text(name), None)):
                remote.is_removed = True

    def _open(self, token: str, ranges: list[Range]) -> Bank | None:
        try:
            return Bank(ranges, self._context.open(token), token)
        except peerlane.Revoked:
            return None  # Deregistered since the metadata was made, which is no reason to refuse the rest.


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name
