"""Each message that docs/troubleshooting.md quotes must still be in the source."""

import ast
import functools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

STRING = r'"(?:[^"\\\n]|\\.)*"'
# Comments and characters are matched only so that the quotes in them begin no string.
CPP_TOKEN = re.compile(rf"//.*|/\*(?s:.*?)\*/|'(?:[^'\\]|\\.)'|(?P<strings>{STRING}(?:\s*{STRING})*)")
CODE_SPAN = re.compile(r"(`+) ?(.+?) ?\1(?!`)")


def cpp_strings(source):
    """With adjacent literals joined, as the compiler does."""
    for token in CPP_TOKEN.finditer(source):
        if token["strings"]:
            yield "".join(part[1:-1] for part in re.findall(STRING, token["strings"])).replace('\\"', '"')


def python_strings(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


@functools.cache
def product_strings():
    readers = {".cpp": cpp_strings, ".hpp": cpp_strings, ".cmake": cpp_strings, ".py": python_strings}
    return [
        text
        for folder in ("src", "cli", "plugins", "python", "cmake")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in readers
        for text in readers[file.suffix](file.read_text(encoding="utf-8"))
    ]


def is_among(message, strings):
    pattern = re.compile(".*".join(map(re.escape, message.split("…"))))
    return any(map(pattern.search, strings))


def first_cells():
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    cells = [line.split("|")[1].strip() for line in page.splitlines() if line.startswith("| ")]
    return [cell for cell in cells if cell != "Message"]


def test_every_quoted_message_is_in_the_source():
    quoted = [message for cell in first_cells() for _, message in CODE_SPAN.findall(cell)]
    assert quoted
    assert [message for message in quoted if not is_among(message, product_strings())] == []


def test_the_first_column_holds_only_quoted_messages():
    assert [cell for cell in first_cells() if CODE_SPAN.sub("", cell).strip(", ")] == []


@pytest.mark.parametrize(
    ("message", "is_found"),
    [
        ('peer … listens on "local" only', True),
        ("peer 7 listens", False),
        ("only … second", False),
        ("an old message", False),
    ],
)
def test_the_search_joins_literals_and_passes_over_comments(message, is_found):
    source = r"""
        // It said "an old message".
        if (c == '"') fail("peer {} listens "
                           "on \"local\" only", "second");
    """
    assert is_among(message, list(cpp_strings(source))) == is_found
