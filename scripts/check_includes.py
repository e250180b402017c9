#!/usr/bin/env python3
"""Checks the direction of includes, in the tree given or else in this one."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder of src/ includes only itself and those on earlier lines.
LAYERS = [
    {"os"},
    {"cuda", "verbs"},
    {"layout"},
    {"topology"},
    {"route"},
    {"memory"},
    {"sync"},
    {"copier"},
    {"streams"},
    {"wire"},
    {"lanes"},
    {"probe"},
    {"peers"},
    {"shares"},
    {"transfer/planning"},
    {"transfer/serving"},
    {"transfer"},
    {"messaging"},
    {"channels"},
    {"api"},
]
RANK = {folder: rank for rank, folders in enumerate(LAYERS) for folder in folders}

# The public headers that any folder may include.
VALUE_TYPES = {
    f"peerlane/{name}.hpp"
    for name in ("device", "dtype", "error", "export", "lane", "log", "options", "stats", "tensor")
} | {f"peerlane/{name}.hpp" for name in ("channel_handle", "signal_handle", "detail/channel_memory")}
VALUE_TYPES |= {f"peerlane/{name}.hpp" for name in ("hardware", "link_class", "topology")}
VALUE_TYPES |= {f"peerlane/{name}.hpp" for name in ("gpu_route", "peer_access", "routing")}

INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')
STANDARD_HEADER = re.compile(r"[a-z_]+")


def includes(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if match := INCLUDE.match(line):
            yield number, match[1]


def layer_of(path: str) -> str:
    """A subfolder belongs to its parent, unless it has a line of its own."""
    folder = path.rpartition("/")[0]
    return folder if folder in RANK else path.partition("/")[0]


def source_fault(folder: str, header: str) -> str | None:
    used = layer_of(header) if "/" in header else folder
    if ".." in header:
        return "name it from src/, without '..'"
    if used == "peerlane" and folder != "api" and header not in VALUE_TYPES:
        return "only src/api includes public headers other than the value types"
    if used in RANK and used != folder and RANK[used] >= RANK[folder]:
        return f"src/{folder} may not depend on src/{used}"
    return None


def public_fault(includer: str, header: str) -> str | None:
    if not header.startswith("peerlane/"):
        return None if STANDARD_HEADER.fullmatch(header) else "public headers include only standard ones"
    if includer in VALUE_TYPES and header not in VALUE_TYPES:
        return "a value type includes only other value types"
    return None


def plugin_fault(header: str) -> str | None:
    is_internal = ".." in header or ("/" in header and header.partition("/")[0] in RANK)
    return "a plugin uses only the public API; add to that what it lacks" if is_internal else None


def faults(root: Path) -> Iterator[str]:
    for path in sorted((root / "src").rglob("*")):
        if path.suffix not in {".cpp", ".hpp", ".cu", ".cuh"}:
            continue
        name = path.relative_to(root)
        folder = layer_of(name.relative_to("src").as_posix())
        if folder not in RANK:
            yield f"{name}: its folder has no place in LAYERS of {Path(__file__).name}"
            continue
        for number, header in includes(path):
            if fault := source_fault(folder, header):
                yield f"{name}:{number}: {header}: {fault}"

    for path in sorted((root / "plugins").rglob("*.[ch]pp")):
        for number, header in includes(path):
            if fault := plugin_fault(header):
                yield f"{path.relative_to(root)}:{number}: {header}: {fault}"

    for path in sorted((root / "include").rglob("*.hpp")):
        for number, header in includes(path):
            if fault := public_fault(path.relative_to(root / "include").as_posix(), header):
                yield f"{path.relative_to(root)}:{number}: {header}: {fault}"


def main() -> int:
    found = list(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]))
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
