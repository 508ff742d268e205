"""Reading Python source without running it: what a module imports, and whether its code has changed."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

Files = dict[str, bytes]  # source files, by their path from the folder that is on `sys.path`


def syntax(source: bytes) -> str:
    """A module's syntax tree as text. Comments, docstrings and layout do not enter it."""
    tree = ast.parse(source)
    blocks: list[Any] = [tree]
    while blocks:
        block = blocks.pop()
        block.body = [
            one for one in block.body if not (isinstance(one, ast.Expr) and isinstance(one.value, ast.Constant))
        ]
        blocks += [one for one in block.body if isinstance(getattr(one, "body", None), list)]
    return ast.dump(tree, annotate_fields=False)


def follow_imports(
    root: Path, modules: Iterable[str], is_inside: Callable[[str], bool], in_functions: bool = False
) -> tuple[Files, set[str]]:
    """Collect some modules, and all that they import from the same body of code.

    Args:
        root: The folder that holds the top-level packages.
        modules: Where to start.
        is_inside: Whether a top-level name belongs to this body of code.
        in_functions: Whether to follow imports that are inside functions too.

    Returns:
        The files, and the names of the other modules that they import.
    """
    files: Files = {}
    outside = set()
    pending = list(modules)
    while pending:
        module = pending.pop()
        parts = module.split(".")
        if not is_inside(parts[0]):
            outside.add(module)
            continue
        parent = ".".join(parts[:-1])
        if parent:
            pending.append(parent)
        stem = "/".join(parts)
        for file, package in ((f"{stem}/__init__.py", module), (f"{stem}.py", parent)):
            if file not in files and (root / file).is_file():
                files[file] = (root / file).read_bytes()
                pending += _imports(ast.parse(files[file], file), package, in_functions)
    return files, outside


def write_files(files: Files, folder: Path) -> None:
    """Write source files under a folder."""
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)


def _imports(block: ast.AST, package: str, in_functions: bool) -> Iterator[str]:
    """The modules that some code may import. `from a import b` gives `a` and `a.b`, since `b` may be a module."""
    for node in ast.iter_child_nodes(block):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif not isinstance(node, ast.expr) and (in_functions or _runs_on_import(node)):
            yield from _imports(node, package, in_functions)


def _runs_on_import(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return not re.search("TYPE_CHECKING|__main__", ast.unparse(node.test))
    return not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
