import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

PLUGIN = "libnccl-net-peerlane.so"


def install(peerlane, prefix):
    """A copy of the command, which has no plugin beside it."""
    (prefix / "bin").mkdir(parents=True)
    (prefix / "lib").mkdir()
    plugin = Path(peerlane.json("nccl-env")["NCCL_NET_PLUGIN"])
    # In a Python package, the command is a script that starts the program beside the plugin.
    packaged = plugin.parents[1] / "bin" / "peerlane"
    program = packaged if packaged.exists() else peerlane.path
    return type(peerlane)(shutil.copy(program, prefix / "bin"), peerlane.environment)


def test_it_names_a_plugin_with_three_tables_and_no_other_symbol(peerlane):
    variables = peerlane.json("nccl-env")
    assert Path(variables["NCCL_NET_PLUGIN"]).name == PLUGIN
    plugin = ctypes.CDLL(variables["NCCL_NET_PLUGIN"])
    for version in (10, 11, 12):
        name = ctypes.c_char_p.in_dll(plugin, f"ncclNetPlugin_v{version}").value
        assert name.decode() == variables["NCCL_NET"]
    assert not hasattr(plugin, "_ZN8peerlane7versionEv")


def test_a_shell_gets_the_same_variables_whatever_the_path(peerlane, tmp_path):
    prefix = tmp_path.resolve() / "it's $HOME"
    command = install(peerlane, prefix)
    (prefix / "lib" / PLUGIN).touch()
    script = command.run("nccl-env").stdout + "env"
    shown = subprocess.run(["sh", "-c", script], env={}, capture_output=True, text=True).stdout.splitlines()
    variables = command.json("nccl-env")
    assert variables["NCCL_NET_PLUGIN"] == str(prefix / "lib" / PLUGIN)
    assert {f"{name}={value}" for name, value in variables.items()} <= set(shown)


@pytest.mark.parametrize(("folder", "cause"), [("bare", f"there is no {PLUGIN}"), ("a,b", "at its comma")])
def test_it_prints_nothing_that_would_not_work(peerlane, tmp_path, folder, cause):
    command = install(peerlane, tmp_path / folder)
    if folder != "bare":
        (tmp_path / folder / "lib" / PLUGIN).touch()
    finished = command.run("nccl-env")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert cause in finished.stderr


def test_output_that_cannot_be_written_is_a_failure(peerlane):
    with Path("/dev/full").open("w") as full:
        finished = subprocess.run(
            [peerlane.path, "nccl-env"], stdout=full, stderr=subprocess.PIPE, text=True, timeout=60
        )
    assert finished.returncode == 1
    assert "cannot be written: No space left" in finished.stderr
