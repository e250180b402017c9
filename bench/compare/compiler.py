"""Builds the small libraries that some peers need."""

import os
import subprocess
from pathlib import Path


def build_library(library: Path, *arguments: str) -> bool:
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-O2", "-shared", "-fPIC", "-o", str(library)]
    try:
        return subprocess.run([*command, *arguments]).returncode == 0
    except OSError:
        return False
