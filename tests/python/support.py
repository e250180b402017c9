"""Random data, and second processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

REPOSITORY = Path(__file__).resolve().parents[2]
PATIENCE = 60  # Seconds before something that must happen counts as a hang.


def random_array(shape, dtype="int32", seed=0):
    """Seeded random bits."""
    array = np.empty(shape, dtype)
    bits = array.reshape(-1).view(np.uint8)
    bits[:] = np.random.default_rng(seed).integers(0, 2 if array.dtype == bool else 256, bits.size, np.uint8)
    return array


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.array_equal(
        np.frombuffer(actual.tobytes(), np.uint8), np.frombuffer(expected.tobytes(), np.uint8)
    )


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def run_python(*arguments, env=None, timeout=PATIENCE):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | (env or {}),
    )


def run_program(source, env=None):
    """Runs the source in a fresh interpreter, which must succeed and keep quiet. Returns its output."""
    result = run_python("-c", textwrap.dedent(source), env=env)
    assert (result.returncode, result.stderr) == (0, ""), result
    return result.stdout


class Remote:
    """A second interpreter. `run` executes statements there, and `get` evaluates an expression.

    `under` is a command that runs it, such as `unshare`.
    """

    def __init__(self, under=()):
        self._pipe, far_end = multiprocessing.Pipe()
        with far_end:
            self._process = subprocess.Popen(
                [*under, sys.executable, __file__, str(far_end.fileno())], pass_fds=[far_end.fileno()]
            )
        self.pid = self._process.pid
        self._unanswered = 0
        self.start("import numpy as np, peerlane; from support import random_array")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._pipe.close()

    def start(self, source, **variables):
        """Like `run`, but does not wait."""
        self._send("exec", textwrap.dedent(source), variables)

    def run(self, source, **variables):
        self.start(source, **variables)
        self._receive()

    def get(self, expression, **variables):
        self._send("eval", expression, variables)
        return self._receive()

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def frozen(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)
        try:
            yield
        finally:
            if self._process.returncode is None:
                os.kill(self.pid, signal.SIGCONT)

    def _send(self, *request):
        self._pipe.send(request)
        self._unanswered += 1

    def _receive(self):
        while self._unanswered:
            assert self._pipe.poll(PATIENCE), "the second process does not answer"
            value, error = self._pipe.recv()
            self._unanswered -= 1
            if error:
                raise error
        return value


def _serve(pipe):
    namespace = {}
    while True:
        try:
            mode, source, variables = pipe.recv()
        except EOFError:
            return
        namespace.update(variables)
        try:
            pipe.send((eval(compile(source, "<remote>", mode), namespace), None))
        except Exception as error:
            pipe.send((None, error))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
