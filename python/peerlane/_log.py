"""The library's log, as records of the logger "peerlane"."""

import logging
import os
import sys

_logger = logging.getLogger("peerlane")

# The variable has chosen among the records already, and must work in a program that has not set logging up.
_chosen_by_environment = bool(os.environ.get("PEERLANE_LOG"))
if _chosen_by_environment and _logger.level == logging.NOTSET:
    _logger.setLevel(logging.DEBUG)


def emit(level: int, message: str) -> None:
    if _chosen_by_environment and not _logger.hasHandlers():
        print(f"peerlane: {logging.getLevelName(level).lower()}: {message}", file=sys.stderr)
    else:
        _logger.log(level, "%s", message)
