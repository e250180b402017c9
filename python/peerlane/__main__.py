"""The `peerlane` command. Its program lies in the package, where it finds the wheel's libraries."""

import os
import signal
import sys

from peerlane import _core


def main() -> None:
    # In an editable installation, this file is elsewhere.
    program = os.path.join(os.path.dirname(_core.__file__), "bin", "peerlane")
    if not os.path.exists(program):
        sys.exit("peerlane: this package was built without the command")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
