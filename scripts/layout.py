"""Checks the layout of the Rust sources against the rules in docs/architecture.md.

Prints each breach, and exits with 1 if there is one. Arguments narrow the report to those paths.
"""

import graphlib
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAX_FILES = 20
RDKAFKA_FOLDER = Path("src/kafka/client")
ENGINE = Path("src/engine")

COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|r(#*)".*?"\1|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'""", re.DOTALL
)
USE = re.compile(r"(\bpub(?:\([^)]*\))? )?\buse ([^;]+);")
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
TEST_CODE = re.compile(r"#\[(?:\w+::)?test\b|#\[cfg\(test\)\]\s*(?:pub\S* )?mod (?!tests;)")

ItemPath = tuple[str, ...]


@dataclass
class Module:
    file: Path
    imports: list[ItemPath]
    reexports: dict[str, ItemPath]


def is_test(file: Path) -> bool:
    return "tests" in file.parts


def code_of(file: Path) -> str:
    return COMMENT_OR_STRING.sub("", (ROOT / file).read_text())


def flatten(tree: str, prefix: str = "") -> Iterator[str]:
    """Yields each path of a `use` tree."""
    head, brace, body = tree.strip().partition("{")
    if not brace:
        if head:
            yield prefix + head
        return
    depth = 0
    start = 0
    for index, character in enumerate(body):
        depth += (character == "{") - (character == "}")
        if depth < 0 or (character == "," and depth == 0):
            yield from flatten(body[start:index], prefix + head)
            start = index + 1


def absolute(path: str, own: ItemPath) -> ItemPath:
    parts = list(own)
    for part in path.split("::"):
        if part == "crate":
            parts = []
        elif part == "super":
            parts = parts[:-1]
        elif part != "self":
            parts.append(part)
    return tuple(parts)


def read_modules(files: list[Path]) -> dict[ItemPath, Module]:
    modules = {}
    for file in files:
        own = tuple(part for part in file.with_suffix("").parts[1:] if part not in ("mod", "lib"))
        code = code_of(file)
        module = Module(file, [], {})
        for visibility, tree in USE.findall(code):
            for entry in flatten(tree):
                path, _, alias = entry.partition(" as ")
                target = absolute(path, own)
                if visibility:
                    module.reexports[alias or target[-1]] = target
                else:
                    module.imports.append(target)
        module.imports += [absolute(path, own) for path in INLINE_PATH.findall(USE.sub("", code))]
        modules[own] = module
    return modules


def defining_module(path: ItemPath, modules: dict[ItemPath, Module]) -> ItemPath:
    """Returns the module that defines an item, behind any re-exports.

    Another crate's item counts as its importer's.
    """
    length = max(length for length in range(len(path) + 1) if path[:length] in modules)
    if length == len(path):
        return path
    reexport = modules[path[:length]].reexports.get(path[length])
    if reexport is None or reexport == path[: length + 1]:
        return path[:length]
    return defining_module(reexport + path[length + 1 :], modules)


def file_imports(files: list[Path]) -> set[tuple[Path, Path]]:
    modules = read_modules(files)
    edges = set()
    for own, module in modules.items():
        # A re-export that the module's own code names is an import too.
        code = USE.sub("", code_of(module.file))
        used = [
            path
            for name, path in module.reexports.items()
            if re.search(rf"(?<!mod )\b{re.escape(name)}\b", code)
        ]
        children = [
            (*own, child, item) for child, item in re.findall(r"(?<!::)\b(\w+)::(\w+)", code)
        ]
        for path in module.imports + used + [path for path in children if path[:-1] in modules]:
            edges.add((module.file, modules[defining_module(path, modules)].file))
    return edges


def cycles(edges: set[tuple[Path, Path]], node_of: Callable[[Path], Path]) -> Iterator[str]:
    graph: dict[Path, dict[Path, str]] = defaultdict(dict)
    for importer, imported in sorted(edges):
        if node_of(importer) != node_of(imported):
            graph[node_of(importer)].setdefault(node_of(imported), f"{importer} imports {imported}")
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            yield "import cycle: " + "; ".join(
                graph[one][other] for one, other in itertools.pairwise(cycle)
            )
            del graph[cycle[0]][cycle[1]]
        else:
            return


def folder_of(file: Path) -> Path:
    return file if file.parent == Path("src") else file.parent


def top_level_of(file: Path) -> Path:
    return Path(*file.parts[:2])


def breaches() -> Iterator[str]:
    files = sorted(
        file.relative_to(ROOT)
        for crate in ("src", "sql/src")
        for file in (ROOT / crate).rglob("*.rs")
    )
    for folder in sorted({file.parent for file in files}):
        count = sum(file.parent == folder for file in files)
        if count > MAX_FILES:
            yield f"{folder} has {count} source files, and may have {MAX_FILES}"
    for file in files:
        code = code_of(file)
        if file.parent != RDKAFKA_FOLDER and re.search(r"\brdkafka\b", code):
            yield f"{file} names rdkafka, which only {RDKAFKA_FOLDER} may"
        if not is_test(file) and TEST_CODE.search(code):
            yield f"{file} has test code, which belongs in a folder named tests"

    sources = [
        file
        for file in files
        if file.parts[0] == "src" and not is_test(file) and file.name != "main.rs"
    ]
    edges = file_imports(sources)
    between_folders = set(cycles(edges, folder_of)) | set(cycles(edges, top_level_of))
    yield from sorted(between_folders)
    yield from cycles(
        {edge for edge in edges if all(file.is_relative_to(ENGINE) for file in edge)},
        lambda file: file,
    )


def main() -> int:
    found = [
        breach
        for breach in breaches()
        if not sys.argv[1:] or any(path in breach for path in sys.argv[1:])
    ]
    for breach in found:
        print(breach)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
