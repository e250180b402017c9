"""Today's public surface, as lines. Each states one fact, so that a compatible change only adds lines."""

import ast
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "peerlane"
MODULES = ["peerlane", "peerlane.torch", "peerlane.ray", "peerlane.vllm", "peerlane.compat.nixl"]

# What the standard library's types are called in a header, once their spaces are gone.
SPELLINGS = {
    "std::__cxx11::basic_string<char,std::char_traits<char>,std::allocator<char>>": "std::string",
    "std::basic_string_view<char,std::char_traits<char>>": "std::string_view",
    "std::optional<std::chrono::duration<double,std::ratio<1l,1l>>>": "TimeLimit",
    ",18446744073709551615ul": "",
    "[abi:cxx11]": "",
    "__cxx11::": "",
    "peerlane::": "",
}


def output_of(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120, **options).stdout


def symbols(library):
    for line in output_of("nm", "--dynamic", "--defined-only", "--demangle", library).splitlines():
        name = re.sub(r" (?=>)|(?<=,) ", "", line.split(maxsplit=2)[2])
        for long, short in SPELLINGS.items():
            name = name.replace(long, short)
        yield name


def syntax_of(module):
    """Read rather than imported, since Ray or vLLM may not be installed."""
    stem = PACKAGE.joinpath(*module.split(".")[1:])
    path = next(
        p for p in (stem / "__init__.py", stem.with_suffix(".pyi"), stem.with_suffix(".py")) if p.exists()
    )
    return ast.parse(path.read_text()).body


def definitions(module, name):
    for node in syntax_of(module):
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            yield from definitions(node.module, name)
        elif name_of(node) == name:
            yield node


def name_of(node):
    match node:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return getattr(node, "name", None)


def parameters(name, function):
    arguments = function.args
    positional = [a for a in arguments.posonlyargs + arguments.args if a.arg not in ("self", "cls")]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    yield f"{name} needs {defaults.count(None) + arguments.kw_defaults.count(None)} arguments"
    yield from (f"{name} takes {a.arg} at {place}" for place, a in enumerate(positional))
    yield from (
        f"{name} takes {a.arg}" for a in arguments.args + arguments.kwonlyargs if a.arg not in ("self", "cls")
    )
    for argument, default in zip(
        positional + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True
    ):
        if default is not None:
            yield f"{name} defaults {argument.arg} to {ast.unparse(default)}"
    if arguments.vararg:
        yield f"{name} takes any number of arguments"


def facts(name, node):
    if isinstance(node, ast.ClassDef):
        yield name
        yield from (f"{name} derives from {ast.unparse(base)}" for base in node.bases)
        for member in node.body:
            if (inner := name_of(member)) and (not inner.startswith("_") or inner.endswith("__")):
                yield from facts(f"{name}.{inner}", member)
    elif isinstance(node, ast.FunctionDef) and "property" not in map(ast.unparse, node.decorator_list):
        yield from parameters(f"{name}()", node)
    else:
        yield name


def python_api():
    for module in MODULES:
        (exported,) = definitions(module, "__all__")
        for name in ast.literal_eval(exported.value):
            for node in definitions(module, name):
                yield from facts(f"{module}.{name}", node)
    for node in syntax_of("peerlane._core"):
        for literal in ast.walk(node):
            if isinstance(literal, ast.Subscript) and ast.unparse(literal.value) == "Literal":
                yield from (
                    f"{name_of(node)} has the word {word!r}" for word in ast.literal_eval(literal.slice)
                )
    for record in ("_Stats", "_Tally", "_RailTally"):
        (node,) = definitions("peerlane._core", record)
        yield from (f"peerlane.Context.stats() has {record[1:]}[{name_of(key)!r}]" for key in node.body)


def variables():
    sources = [
        path
        for folder in ("src", "cli", "plugins", "python")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in {".cpp", ".hpp", ".cu", ".py"}
    ]
    return {name for path in sources for name in re.findall(r'"(PEERLANE_[A-Z_]+)"', path.read_text())}


def flags(command):
    overview = output_of(command, "--help")
    subcommands = re.findall(r"^  ([a-z-]+)  ", overview.partition("ommands:")[2], re.M)
    texts = {"peerlane": overview} | {name: output_of(command, name, "--help") for name in subcommands}
    for name, text in texts.items():
        for names, rest in re.findall(r"^ {2,10}(-[\w-]+(?:, *-[\w-]+)*|workloads)(.*)", text, re.M):
            spellings = re.findall(r"[\w-]+", names)
            yield from (f"{name} {flag}" for flag in spellings)
            for choices in re.findall(r"\{([\w,-]+)\}", rest):
                yield from (
                    f"{name} {spellings[-1]} {choice}" for choice in choices.split(",") if "," in choices
                )


def leaves(value, path=""):
    """Each value that JSON holds, with the way to it."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for place, inner in enumerate(value):
            yield from leaves(inner, f"{path}[{place}]")
    elif value is not None:
        yield path, value


def json_shape(name, document):
    kinds = {bool: "boolean", int: "number", float: "number", str: "string"}
    for path, value in leaves(document):
        general = re.sub(r"(?<=\.)(GPU|NIC)\d+", "*", re.sub(r"\[\d+\]", "[]", path))
        yield f"{name} {general} is a {kinds[type(value)]}"
