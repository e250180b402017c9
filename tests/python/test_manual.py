"""Runs the README's and the guide's code as it stands, and holds the manual against the product."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import peerlane
from support import PATIENCE, REPOSITORY, Remote, assert_same, random_array

README = REPOSITORY / "README.md"
DOCS = REPOSITORY / "docs"
GUIDE = DOCS / "guide.md"
SIMULATED_DRIVER = Path(os.environ.get("PEERLANE_SIM_DIR") or REPOSITORY / "build/dev/sim").absolute()
LIBRARY = SIMULATED_DRIVER.parent / "src/libpeerlane.so"

FENCE = re.compile(r"^ *(```+|~~~+)(.*?)\n(.*?)^ *\1$", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
# CI has run these to get here.
BUILD_COMMANDS = {"make demo", "make test"}


class Block(NamedTuple):
    section: str
    language: str
    text: str


def prose(text):
    return FENCE.sub("", text)


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")


def blocks(page, language=None):
    text = page.read_text()
    return [
        Block(anchor(HEADING.findall(prose(text[: found.start()]))[-1]), found[2], found[3])
        for found in FENCE.finditer(text)
        if language in (None, found[2])
    ]


def commands(page):
    lines = (
        line.partition(" #")[0].strip() for block in blocks(page, "sh") for line in block.text.split("\n")
    )
    return [line for line in lines if line]


def starting_with(program):
    return [line for line in commands(README) + commands(GUIDE) if line.split()[0] == program]


def run(script, folder, **variables):
    """Runs a shell script with no option set. It must succeed; its child processes end with it."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PEERLANE_")}
    result = subprocess.run(
        # On its deadline, timeout signals the whole process group.
        ["timeout", "--signal=KILL", str(PATIENCE), "sh", "-ec", script],
        cwd=folder,
        env=environment | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def library_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))


def test_every_block_has_a_test_that_runs_it():
    assert [block.language for block in blocks(README) if block.language != "sh"] == ["python"]
    assert {block.language for block in blocks(GUIDE)} == {"python", "cpp", "sh"}
    assert len(blocks(GUIDE, "cpp")) == len(starting_with("c++")) == 1
    known = {*BUILD_COMMANDS, *starting_with("peerlane"), *starting_with("c++")}
    assert {*commands(README), *commands(GUIDE)} <= known
    for page in (README, GUIDE):
        assert not re.search("```|~~~", prose(page.read_text())), "a block was not recognised"


@pytest.mark.parametrize("block", blocks(GUIDE, "python"), ids=lambda block: block.section)
def test_a_program_of_the_guide(block, tmp_path):
    assert "assert " in block.text, "it must check its own result"
    program = tmp_path / "program.py"
    program.write_text(block.text)
    assert run(shlex.join([sys.executable, str(program)]), Path.cwd()).stderr == ""


def test_the_guides_cpp_program(tmp_path):
    if not LIBRARY.exists() and "PEERLANE_SIM_DIR" not in os.environ:
        pytest.skip("the C++ library has not been built; run make dev")
    (block,), (command,) = blocks(GUIDE, "cpp"), starting_with("c++")
    (tmp_path / "first.cpp").write_text(block.text)
    # The installed one would name a prefix, and this is the build's own library.
    (tmp_path / "peerlane.pc").write_text(
        f"Name: peerlane\nDescription:\nVersion: {peerlane.__version__}\n"
        f"Cflags: -I{REPOSITORY}/include -Wall -Wextra -Werror\nLibs: -L{LIBRARY.parent} -lpeerlane\n"
    )
    result = run(
        command, tmp_path, PKG_CONFIG_PATH=str(tmp_path), LD_LIBRARY_PATH=library_path(LIBRARY.parent)
    )
    assert (result.stdout, result.stderr) == ("24 bytes came by shm\n", "")


def test_the_readmes_two_processes():
    (block,) = blocks(README, "python")
    imports, prefill_source, decode_source = re.split(r"^# The \w+ process.*", block.text, flags=re.MULTILINE)
    # The token is passed on as soon as it has been made.
    sharing, waiting = re.fullmatch(r"(?s)(.*\ntoken = [^\n]*)(.*)", prefill_source).groups()
    computed = random_array((32, 2, 10, 16, 8, 128), "int16", seed=1)
    expected = random_array((32, 2, 4, 16, 2, 128), "int16", seed=2)

    with Remote() as prefill, Remote() as decode:
        prefill.run(imports + sharing, layers=list(computed))
        token = prefill.get("token")
        prefill.start(waiting)
        decode.run(imports + decode_source, layers=list(expected), token=token)

        assert prefill.get("event.kind, event.data") == ("notice", b"req-42")
        expected[:, :, :3] = computed[:, :, [7, 3, 9], :, 2:4]
        assert_same(decode.get("np.stack(layers)"), expected)
        with pytest.raises(peerlane.Revoked):
            decode.run("ctx.open(token)")


@pytest.mark.parametrize("command", sorted(set(starting_with("peerlane"))))
def test_a_command(command, tmp_path):
    program = os.environ.get("PEERLANE_COMMAND") or shutil.which("peerlane")
    assert program, "set PEERLANE_COMMAND to the command's path"
    variables = {}
    if re.search(r"\bGPU\d", command):
        if not (SIMULATED_DRIVER / "libcuda.so.1").exists():
            pytest.skip("it needs several GPUs, and the simulated driver is built only with nvcc")
        variables = {"LD_LIBRARY_PATH": library_path(SIMULATED_DRIVER), "PEERLANE_SIM_MACHINE": "cube_mesh"}
    script = shlex.quote(os.path.abspath(program)) + command.removeprefix("peerlane")
    assert run(script, tmp_path, **variables).stdout


def anchors(page):
    found = set()
    for heading in HEADING.findall(prose(page.read_text())):
        name = anchor(heading)
        found.add(next(each for n in range(100) if (each := f"{name}-{n}" if n else name) not in found))
    return found


@pytest.mark.parametrize("page", [README, *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_resolve(page):
    def resolves(link):
        path, _, fragment = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not fragment or fragment in anchors(target))

    text = re.sub(r"`[^`\n]*`", "code", prose(page.read_text()))
    links = [link for link in re.findall(r"\]\(([^)\s]+)", text) if not re.match(r"\w+:", link)]
    assert [link for link in links if not resolves(link)] == []


def test_the_readme_lists_every_page():
    text = README.read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in text] == []


def words_in_code(page):
    """The names that a page has between backticks."""
    return set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]*`", prose(page.read_text())))))


def test_the_api_page_has_every_python_name():
    names = set(peerlane.__all__)
    for kind in (
        "Bundle",
        "Channel",
        "Context",
        "Peer",
        "Plan",
        "Region",
        "Signal",
        "Topology",
        "Transfer",
        "View",
    ):
        names |= {name for name in vars(getattr(peerlane, kind)) if not name.startswith("_")}
    assert names - words_in_code(DOCS / "api.md") - {"get", "items", "keys", "values"} == set()


def test_the_api_page_has_every_cpp_function():
    headers = "".join(path.read_text() for path in (REPOSITORY / "include/peerlane").glob("*.hpp"))
    names = set(re.findall(r"^PEERLANE_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    assert "parse_dtype" in names
    assert names - words_in_code(DOCS / "api.md") == set()


def test_the_configuration_page_has_every_variable_and_cmake_option():
    # tests/surface holds that record equal to what the source reads.
    variables = set((REPOSITORY / "tests/surface/variables.txt").read_text().split())
    scripts = [REPOSITORY / "CMakeLists.txt", *(REPOSITORY / "cmake").glob("*.cmake")]
    declaration = re.compile(r"(?:option\(|set\((?=.* CACHE ))(PEERLANE_\w+)")
    options = {name for path in scripts for name in declaration.findall(path.read_text())}
    listed = {word for word in words_in_code(DOCS / "configuration.md") if word.startswith("PEERLANE_")}
    assert listed == variables | options
