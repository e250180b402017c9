"""Takes out of a text what tells whose machine it is, or would let somebody in."""

import contextlib
import ipaddress
import os
import pwd
import re
import socket
from collections.abc import Mapping
from pathlib import Path

PATTERNS = {
    r"pl\d+[ta]\.[\w-]+": "<token>",
    r"\b(GPU|MIG)-[0-9a-f]{6,}[0-9a-f-]*": "<uuid>",
    r"(?<!\w)[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5,19}(?!:?\w)": "<address>",
    # An interface that is named after its MAC address.
    r"\b(en|wl|ww)x[0-9a-f]{12}\b": "<interface>",
}
IPV6_CANDIDATE = re.compile(r"(?<!\w)(?:[0-9a-f]+:|::)[0-9a-f:.]+(?!\w)", re.IGNORECASE)
# The versions of some kernels and firmwares have four parts too.
OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
IPV4 = re.compile(rf"(?<![\d.]){OCTET}(\.{OCTET}){{3}}(?!\.?\d|-\w)")

# These identify nobody, and are words of the report.
COMMON_NAMES = {"", "root", "localhost", "peerlane", "cuda", "gpu", "host", "nvidia", "rdma", "test"}


class Censor:
    def __init__(self, folders: Mapping[Path, str]) -> None:
        """`folders` gives what is to stand for each, besides the home folder."""
        paths = {str(folder): stand_in for folder, stand_in in folders.items()}
        users = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER")]
        homes = [os.environ.get("HOME", "")]
        with contextlib.suppress(KeyError):
            account = pwd.getpwuid(os.getuid())
            users.append(account.pw_name)
            homes.append(account.pw_dir)
        for home in filter(None, homes):
            paths = {os.path.normpath(home): "~", os.path.realpath(home): "~"} | paths
        paths.pop("/", None)

        host = socket.gethostname()
        names = dict.fromkeys(users, "<user>") | dict.fromkeys([host, host.partition(".")[0]], "<host>")
        self._private = paths | {
            name: stand_in for name, stand_in in names.items() if name.lower() not in COMMON_NAMES
        }

    def __call__(self, text: str) -> str:
        for pattern, stand_in in PATTERNS.items():
            text = re.sub(pattern, stand_in, text)
        text = IPV6_CANDIDATE.sub(without_ipv6, text)
        text = IPV4.sub("<address>", text)
        # Longest first, since a checkout lies in a home, whose path has its user's name.
        for private in sorted(self._private, key=len, reverse=True):
            whole_word = rf"(?<![^\W_]){re.escape(private)}(?![^\W_])"
            text = re.sub(whole_word, self._private[private], text, flags=re.IGNORECASE)
        return text


def without_ipv6(candidate: re.Match[str]) -> str:
    """It may end in a sentence's punctuation, or in a port."""
    text = candidate[0]
    for end in range(len(text), 2, -1):
        with contextlib.suppress(ValueError):
            ipaddress.IPv6Address(text[:end])
            return "<address>" + text[end:]
    return text
