"""Checks that the C source keeps to its layers. It reads the source, and needs no build.

    check_layers.py FOLDER LAYER...        (the layers from bottom to top)

A file depends on each file that it includes, and on each file that defines a function or a
variable that it uses, wherever that is declared. No file may depend on a higher layer, and no
files may depend on each other in a circle; x.c and x.h count as one.

include/ is below all the layers and main.c is above them. lullctl/ is a program of its own.
"""

import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

PUBLIC, MAIN, CLIENT = "include", "main", "lullctl"
CLIENT_MAY_USE = {CLIENT, PUBLIC, "base", "control/request"}

COMMENT_OR_LITERAL = re.compile(
    r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S)
DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|.)*", re.M)
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.*?)[">]')
MACRO = re.compile(r"\s*#\s*define\s+\w+(.*)", re.S)
CPLUSPLUS_ONLY = re.compile(r"^#ifdef __cplusplus\n.*?^#endif", re.M | re.S)
TOKEN = re.compile(r"\w+|->|\S")
CLOSERS = {"(": ")", "[": "]", "{": "}"}
TAG_KEYWORDS = {"struct", "union", "enum"}


@dataclass
class Source:
    """What one file says. Its path is relative to the folder that is checked."""

    path: str
    includes: list[str] = field(default_factory=list)
    exported: set[str] = field(default_factory=set)
    tentative: set[str] = field(default_factory=set)  # Declared as `type name;`.
    private: set[str] = field(default_factory=set)
    declared: set[str] = field(default_factory=set)
    mentioned: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Dependency:
    user: str
    used: str
    symbol: str = ""  # Empty for an include.

    def __str__(self) -> str:
        if self.symbol:
            return f"{self.user} uses {self.symbol} of {self.used}"
        return f"{self.user} includes {self.used}"


def unit_of(path: str) -> str:
    return os.path.splitext(path)[0]


def layer_of(path: str) -> str:
    return unit_of(path).split("/")[0]


# ---- Reading C ----

def split_group(tokens: deque[str], opener: str) -> list[str]:
    """Takes the tokens up to the bracket that closes `opener`, and drops that bracket."""
    inside, depth = [], 1
    while tokens:
        token = tokens.popleft()
        depth += (token == opener) - (token == CLOSERS[opener])
        if depth == 0:
            break
        inside.append(token)
    return inside


def note_code(source: Source, tokens: list[str]) -> None:
    """Notes the names in a function's body, an initializer or a macro."""
    in_extern = False
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""]):
        in_extern = token == "extern" or (in_extern and token != ";")
        if token.isidentifier() and before not in {".", "->", *TAG_KEYWORDS}:
            source.mentioned.add(token)
            if in_extern:
                source.declared.add(token)
            if after == "(":
                source.called.add(token)


def note_declarations(source: Source, tokens: deque[str]) -> None:
    """Notes what is declared and defined at file scope."""
    words: list[str] = []  # Of the declaration so far, outside any brackets.
    name, is_function, in_initializer = "", False, False
    while tokens:
        token = tokens.popleft()
        inside = split_group(tokens, token) if token in CLOSERS else []
        is_body = token == "{" and is_function
        if is_body or token in {",", ";"}:
            if is_body:
                note_code(source, inside)
            if "static" in words or "typedef" in words:
                source.private.add(name)
            elif is_body or in_initializer:
                source.exported.add(name)
            elif name:
                source.declared.add(name)
                if not is_function and "extern" not in words:
                    source.tentative.add(name)
            name, is_function, in_initializer = "", False, False
            if token != ",":
                words = []
        elif in_initializer:
            note_code(source, [words[-1], token, *inside])
            words.append(token)
        elif token == "=":
            in_initializer = True
            words.append(token)
        elif is_function:
            continue  # Attributes, after the parameters.
        elif token in {"__attribute__", "_Alignas", "_Static_assert"}:
            split_group(tokens, tokens.popleft())
        elif token == "(" and inside[:1] == ["*"]:  # A pointer to a function.
            name = [word for word in inside if word.isidentifier()][-1]
            if tokens[0] == "(":
                split_group(tokens, tokens.popleft())
        elif token == "(":
            is_function = True
        elif token == "{":
            words.append(token)
        elif token.isidentifier():
            name = "" if TAG_KEYWORDS & {token, *words[-1:]} else token
            words.append(token)


def find_include(root: Path, user: str, name: str) -> str | None:
    """Looks where the compiler does. None for a header from outside."""
    for folder in os.path.dirname(user), "", PUBLIC:
        path = os.path.relpath(root / folder / name, root)
        if (root / path).is_file():
            return path
    return None


def read_source(root: Path, path: str) -> Source:
    source = Source(path)
    text = COMMENT_OR_LITERAL.sub(lambda found: " " if found[0][0] == "/" else found[0],
                                  CPLUSPLUS_ONLY.sub("", (root / path).read_text()))
    for directive in DIRECTIVE.findall(text):
        if (include := INCLUDE.match(directive)) and (used := find_include(root, path, include[1])):
            source.includes.append(used)
        elif macro := MACRO.match(directive):
            note_code(source, TOKEN.findall(COMMENT_OR_LITERAL.sub("0", macro[1])))
    code = COMMENT_OR_LITERAL.sub("0", DIRECTIVE.sub("", text))
    note_declarations(source, deque(TOKEN.findall(code)))
    return source


# ---- Dependencies ----

def visible_from(source: Source, sources: dict[str, Source]) -> list[Source]:
    """The file itself, and all that it includes, directly or not."""
    paths = [source.path]
    for path in paths:
        paths += [used for used in sources[path].includes if used in sources and used not in paths]
    return [sources[path] for path in paths]


def find_dependencies(sources: dict[str, Source]) -> Iterator[Dependency]:
    # `type name;` defines a variable, unless it declares a function through a typedef.
    defined = {symbol for source in sources.values() for symbol in source.exported}
    definers: dict[str, list[str]] = {}
    for source in sources.values():
        source.exported |= source.tentative - defined
        for symbol in source.exported:
            definers.setdefault(symbol, []).append(source.path)

    for source in sources.values():
        yield from (Dependency(source.path, used) for used in source.includes)
        visible = visible_from(source, sources)
        for symbol in sorted(source.mentioned & definers.keys() - source.exported):
            # A name that is neither called nor declared here is only a local variable.
            is_global = symbol in source.called or any(symbol in each.declared for each in visible)
            if is_global and not any(symbol in each.private for each in visible):
                yield from (Dependency(source.path, used, symbol) for used in definers[symbol])


def breach_of(dependency: Dependency, order: list[str]) -> str | None:
    """Why the layers forbid it, if they do."""
    user, used = layer_of(dependency.user), layer_of(dependency.used)
    if user == CLIENT:
        allowed = {used, unit_of(dependency.used)} & CLIENT_MAY_USE
        return None if allowed else f"which {CLIENT} may not use"
    if used == CLIENT:
        return "which belongs to another program"
    if user in order and used in order and order.index(used) > order.index(user):
        return "which is in a higher layer"
    return None


def shortest_circle(start: str, graph: dict[str, dict[str, Dependency]]) -> list[Dependency]:
    """From a unit back to itself; empty if there is no way."""
    ways: dict[str, list[Dependency]] = {start: []}
    units = [start]
    for unit in units:
        for following, dependency in graph.get(unit, {}).items():
            if following == start:
                return [*ways[unit], dependency]
            if following not in ways:
                ways[following] = [*ways[unit], dependency]
                units.append(following)
    return []


def find_problems(root: Path, layers: list[str]) -> Iterator[str]:
    order = [PUBLIC, *layers, MAIN]
    paths = sorted(str(path.relative_to(root)) for path in root.rglob("*.[ch]"))
    if not paths:
        yield f"{root} has no C files"
    yield from (f"{path} is in no layer" for path in paths
                if layer_of(path) not in {*order, CLIENT})

    # A breach is left out of the graph, or it would be reported again in each circle that it makes.
    graph: dict[str, dict[str, Dependency]] = {}
    for dependency in find_dependencies({path: read_source(root, path) for path in paths}):
        user, used = unit_of(dependency.user), unit_of(dependency.used)
        if breach := breach_of(dependency, order):
            yield f"{dependency}, {breach}"
        elif user != used:
            graph.setdefault(user, {}).setdefault(used, dependency)

    reported: set[str] = set()
    for unit in graph:
        if unit not in reported and (circle := shortest_circle(unit, graph)):
            reported.update(unit_of(dependency.user) for dependency in circle)
            yield "a circle: " + "; ".join(map(str, circle))


def main(arguments: list[str]) -> int:
    if len(arguments) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    problems = list(find_problems(Path(arguments[0]), arguments[1:]))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
