"""The type stubs say what the module does."""

import ast
import re
from pathlib import Path

import pytest

import peerlane
from peerlane import _core
from support import run_python

PACKAGE = Path(peerlane.__file__).parent

# What stubtest says of every nanobind class and function, and of the standard library's own Mapping.get.
NOT_EXPRESSIBLE = re.compile(
    r"metaclass differs|__init__ .* \*args|is not a function|staticmethod|Bundle\.get "
)


def parameters(function):
    """Names, kinds and defaults, without the types."""
    arguments = function.args
    return {
        "positional only": len([a for a in arguments.posonlyargs if a.arg != "self"]),
        "positional": [a.arg for a in arguments.args if a.arg != "self"],
        "keyword only": [a.arg for a in arguments.kwonlyargs],
        "variadic": (bool(arguments.vararg), bool(arguments.kwarg)),
        "defaults": len(arguments.defaults),
    }


def declared_functions():
    seen = set()
    for node in ast.parse((PACKAGE / "_core.pyi").read_text()).body:
        # Of overloads, the first has all the defaults.
        if isinstance(node, ast.FunctionDef) and node.name not in seen:
            seen.add(node.name)
            yield _core, node
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            plain = (
                item
                for item in node.body
                if isinstance(item, ast.FunctionDef)
                and all(ast.unparse(decorator) == "staticmethod" for decorator in item.decorator_list)
            )
            yield from ((getattr(_core, node.name), function) for function in plain)


def test_stubtest(tmp_path):
    pytest.importorskip("mypy.stubtest")
    env = {"MYPYPATH": "" if PACKAGE.parent.name.endswith("-packages") else str(PACKAGE.parent)}
    config = tmp_path / "mypy.ini"
    config.write_text(
        "[mypy]\n[mypy-numpy.*,ml_dtypes.*]\nfollow_imports = skip\nignore_missing_imports = True\n"
    )
    arguments = ["peerlane._core", "--concise", "--mypy-config-file", config]
    result = run_python("-m", "mypy.stubtest", *arguments, env=env, timeout=280)
    complaints = result.stdout.splitlines()
    assert [line for line in complaints if not NOT_EXPRESSIBLE.search(line)] == []
    assert complaints or result.returncode == 0, result.stderr


def test_parameters_match():
    # stubtest cannot see the parameters of nanobind's functions.
    for owner, declared in declared_functions():
        signature, _, _ = getattr(owner, declared.name).__nb_signature__[0]
        (actual,) = ast.parse(signature.replace("\\", "") + ": ...").body
        assert parameters(declared) == parameters(actual), signature


def test_the_package_exports_all_of_the_module_and_is_marked_as_typed():
    public = {name for name in vars(_core) if name[0] != "_"}
    assert set(peerlane.__all__) == public | {"__version__", "include_dir"}
    assert (PACKAGE / "py.typed").exists()


def test_the_package_holds_the_device_header_and_all_that_it_includes():
    folder = Path(peerlane.include_dir())
    headers = ["peerlane/device.cuh"]
    for header in headers:
        headers += set(re.findall(r'#include "(.*)"', (folder / header).read_text())) - set(headers)
    assert "peerlane/channel_handle.hpp" in headers
