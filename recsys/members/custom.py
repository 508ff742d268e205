"""Users' own methods, which are named `module:Class`: importing them, hashing their code, and storing it.

A method's code is its module, and every module that this imports from the same package or project folder. A model
keeps a copy of it. The copy runs only if the installed code is missing or differs, and the caller trusts the model.
"""

import builtins
import hashlib
import inspect
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from uuid import uuid4

from recsys.errors import RecsysError
from recsys.members.contract import Method, Ranker, Rater
from recsys.system.source import Files, follow_imports, syntax


class Origin(NamedTuple):
    """Where a user's class comes from."""

    name: str  # `module:Class`
    files: Files  # its code when it was first used; empty if it was defined in a script, a notebook or a function
    digest: str  # a hash of that code, which comments and layout do not change
    imports: frozenset[str] = frozenset()  # the other modules that it imports as it loads


_origins: dict[type[Method], Origin] = {}
_without_files: dict[str, type[Method]] = {}  # by name: the classes that only this process has


def origin_of(kind: type[Method]) -> Origin:
    """The name and code of a user's class.

    Raises:
        RecsysError: If its files cannot be parsed, or have been edited since it was imported.
    """
    if kind not in _origins:
        _origins[kind] = _find_origin(kind)
    return _origins[kind]


def input_digests(method: Method) -> list[str]:
    """A hash of each file that the method's settings name, and of each file in a folder that a `Path` names."""
    digests = []
    for path in _paths_in(method.model_dump()):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


def _paths_in(value: object) -> list[Path]:
    if isinstance(value, dict | list | tuple):
        return [path for one in (value.values() if isinstance(value, dict) else value) for path in _paths_in(one)]
    if isinstance(value, Path) and value.is_dir():
        return sorted(filter(Path.is_file, value.rglob("*")))
    is_file = isinstance(value, str | Path) and os.path.isfile(value)  # noqa: PTH113 (Path's fails on long text)
    return [Path(str(value))] if is_file else []


def import_class(name: str) -> type[Method]:
    """The class called `module:Class`, from an installed package or else from the working folder.

    Raises:
        RecsysError: If there is no such class, importing it fails, or it is not a whole `Rater` or `Ranker`.
    """
    if name in _without_files:
        return _without_files[name]
    module = name.partition(":")[0]
    root = _root_of(module)
    if root is None and module not in sys.modules:
        raise RecsysError(f"There is no module {module!r} for the method {name!r}, installed or in {Path.cwd()}.")
    if root == Path.cwd() and str(root) not in sys.path:
        sys.path.append(str(root))  # last, so that a file there cannot shadow an installed package
    return _class_in(module, name)


def stored_class(name: str, code: Path, untrusted: Path | None) -> type[Method]:
    """The class that a stored fit was made with: the installed one if its code is the same, else the stored copy.

    Args:
        name: `module:Class`.
        code: The folder with the copy of its code.
        untrusted: A folder from which no code may run, or None if the copy is trusted.

    Raises:
        RecsysError: If only the copy would do, and it is not trusted.
    """
    files = {path.relative_to(code).as_posix(): path.read_bytes() for path in code.rglob("*.py")}
    module = name.partition(":")[0]
    # An import runs code, so it is tried only if that code has already run or has been found to be the right one.
    if module in sys.modules or (files and _is_installed(module, files, untrusted)):
        with suppress(RecsysError):
            installed = import_class(name)
            if not files or origin_of(installed).digest == _digest(files):
                return installed
    if not files:
        raise RecsysError(
            f"The model has the member {name!r}, which was defined in a script or a notebook. Define that class "
            "before loading the model, or move it into a module and fit again."
        )
    if untrusted:
        raise RecsysError(
            f"The model has the member {name!r}, and the code that it was trained with is not installed. If you "
            "trust the model, let it run its own copy: pass trust=True to `Recommender.load`, or set "
            "RECSYS_TRUST_REGISTRY=1 for a command."
        )
    package = f"_recsys_member_{_digest(files)}"
    if package not in sys.modules:
        sys.meta_path.insert(0, _CopyImporter(package, files, code))
    kind = _class_in(f"{package}.{module}", name)
    _origins[kind] = Origin(name, files, _digest(files))
    return kind


def _is_installed(module: str, files: Files, untrusted: Path | None) -> bool:
    """Whether importing a module would run the same code as `files`, and none from the untrusted folder."""
    root = _root_of(module)
    if root is None or not all(map(str.isidentifier, module.split("."))):
        return False
    try:
        found = _read_code(root, module, in_functions=True)[0]
    except RecsysError:
        return False
    stem = module.replace(".", "/")
    if not {f"{stem}.py", f"{stem}/__init__.py"} & found.keys() or _digest(found) != _digest(files):
        return False
    folders = [folder.resolve() for file in found for folder in (root / file, *(root / file).parents)]
    return untrusted is None or not any(folder.is_relative_to(untrusted.resolve()) for folder in folders)


def _class_in(module_name: str, name: str) -> type[Method]:
    try:
        module = import_module(module_name)
    except Exception as error:
        raise RecsysError(f"Importing the method {name!r} failed with {type(error).__name__}: {error}") from error
    try:
        kind: Any = reduce(getattr, name.partition(":")[2].partition("#")[0].split("."), module)
    except AttributeError:
        raise RecsysError(f"The method {name!r} is not in {getattr(module, '__file__', module_name)}.") from None
    if not (isinstance(kind, type) and issubclass(kind, Rater | Ranker)):
        raise RecsysError(f"The method {name!r} must be a subclass of Rater or Ranker, from recsys.members.contract.")
    if inspect.isabstract(kind):
        raise RecsysError(f"The method {name!r} does not define {' and '.join(sorted(kind.__abstractmethods__))}.")
    return kind


def _root_of(module: str) -> Path | None:
    """The folder that holds a module's top-level package, found without importing anything."""
    top = module.partition(".")[0]
    with suppress(ValueError):  # for an empty name, and for a module such as `__main__` that has no spec
        spec = find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])
        if spec and (places := list(spec.submodule_search_locations or filter(None, [spec.origin]))):
            return Path(places[0]).absolute().parent
    return None


def _find_origin(kind: type[Method]) -> Origin:
    module = kind.__module__
    name = f"{module}:{kind.__qualname__}"
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == "__main__" or "<locals>" in kind.__qualname__ or not file:
        if name in _without_files:  # as when a cell is run again, or a function makes several classes
            name += f"#{len(_without_files)}"
        _without_files[name] = kind
        return Origin(name, {}, uuid4().hex)
    depth = module.count(".") + (1 if Path(file).name == "__init__.py" else 0)
    root = Path(file).absolute().parents[depth]
    files, _ = _read_code(root, module, in_functions=True)
    loaded, imports = _read_code(root, module, in_functions=False)
    for path in map(root.joinpath, loaded):
        if kind.defined_at < path.stat().st_mtime < time.time():
            raise RecsysError(f"{path} has changed since {name!r} was imported. Reload the module, or start again.")
    return Origin(name, files, _digest(files), frozenset(imports))


def _read_code(root: Path, module: str, in_functions: bool) -> tuple[Files, set[str]]:
    """A module's own code under `root`, and the other modules that it imports."""
    is_project = root.name not in ("site-packages", "dist-packages")

    def is_inside(top: str) -> bool:
        return top == module.partition(".")[0] or (is_project and top != "recsys" and _root_of(top) == root)

    try:
        return follow_imports(root, [module], is_inside, in_functions)
    except SyntaxError as error:
        raise RecsysError(f"The code of {module!r} cannot be read: {error}.") from None


def _digest(files: Files) -> str:
    code = [(name, syntax(source)) for name, source in sorted(files.items())]
    return hashlib.sha256(repr(code).encode()).hexdigest()[:32]


class _CopyImporter(MetaPathFinder, Loader):
    """Imports stored code under a package of its own, so that a champion's and a challenger's can run side by side."""

    def __init__(self, package: str, files: Files, folder: Path) -> None:
        self.package, self.files, self.folder = package, files, folder
        self.top_levels = {name.partition("/")[0].removesuffix(".py") for name in files}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        stem = module.replace(".", "/")
        is_package = not module or any(file.startswith(f"{stem}/") for file in self.files)
        if package != self.package or not (is_package or f"{stem}.py" in self.files):
            return None
        origin = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        return ModuleSpec(name, self, origin=origin, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__spec__ and module.__spec__.origin)
        module.__file__ = str(self.folder / file)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(self.files.get(file, b""), module.__file__, "exec", dont_inherit=True), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        """The `import` statement of the stored modules, which leads them to each other's stored copies."""
        top = name.partition(".")[0]
        if level or top not in self.top_levels:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]
