"""A model as an MLflow folder, which scores wherever its listed requirements are installed."""

import ast
import re
import shutil
import sys
from collections.abc import Iterator
from importlib.metadata import metadata, requires, version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from recsys.members import METHODS
from recsys.model.recommender import Recommender

ROOT = Path(__file__).parents[2]
LOADER = "recsys_loader"
MODEL = "recommender"
OLDEST_PYTHON = 11  # the minor version


def package(model: Recommender, folder: Path) -> None:
    import mlflow.pyfunc

    from recsys.tracking.pyfunc import signature

    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as name:
        staging = Path(name)
        model.save(staging / MODEL)
        libraries = _bundle(staging / "library")
        libraries.update(*(method.requirements(state) for method, state in model.fitted.members.values()))
        shutil.copyfile(ROOT / "recsys/tracking/loader.py", staging / f"{LOADER}.py")
        mlflow.pyfunc.save_model(
            folder,
            loader_module=LOADER,
            data_path=str(staging / MODEL),
            code_paths=[str(staging / f"{LOADER}.py"), str(staging / "library")],
            signature=signature(model),
            input_example=_example(model),
            pip_requirements=[line for library in sorted(libraries) for line in _requirements(library)],
            uv_project_path=staging,  # or MLflow adds the lock file of whatever project it is run in
        )


def unpack(folder: Path | str) -> Recommender:
    """The model in an MLflow folder, without importing MLflow."""
    return Recommender.load(Path(folder, "data", MODEL))


def python_of(folder: Path) -> str:
    """The version of Python that made an MLflow folder, such as `3.12`."""
    return re.findall(r"python_version: (\d+\.\d+)", (folder / "MLmodel").read_text("utf-8"))[0]


def _requirements(library: str) -> list[str]:
    """The installed version and, for the Pythons that are too old for it, the range that this project accepts."""
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    pin, pythons = (
        f"{library}=={version(library)}",
        SpecifierSet(",".join(metadata(library).get_all("Requires-Python", []))),
    )
    oldest = next(minor for minor in count(OLDEST_PYTHON) if f"3.{minor}.99" in pythons)
    if oldest == OLDEST_PYTHON:
        return [pin]
    accepted = {one.name: one.specifier for one in map(Requirement, requires("recsys") or []) if not one.marker}
    return [
        f'{pin}; python_version >= "3.{oldest}"',
        f'{library}{accepted.get(library, "")}; python_version < "3.{oldest}"',
    ]


def _example(model: Recommender) -> pd.DataFrame:
    """A made-up user, so that no real one shows in the MLflow UI."""
    item = {"item_id": model.items.ids[:1].to_pylist()} if model.rating else {}
    return pd.DataFrame({"user_id": ["a-new-user"], **item})


def _bundle(destination: Path) -> set[str]:
    """Copy the modules that scoring imports, and name the libraries that they import.

    Every method is included, because the first model that a process loads lends its code to the later ones.
    """
    pending = ["recsys.tracking.pyfunc", *(f"recsys.members.{name}" for name in METHODS)]
    libraries: set[str] = set()
    while pending:
        parts = pending.pop().split(".")
        if parts[0] != "recsys":
            libraries.add(parts[0])
            continue
        for file in (Path(*parts, "__init__.py"), Path(*parts).with_suffix(".py")):
            if (ROOT / file).exists() and not (destination / file).exists():
                (destination / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(ROOT / file, destination / file)
                pending += [".".join(parts[:-1] or parts), *_imports(ROOT / file)]
    return libraries - sys.stdlib_module_names


def _imports(file: Path) -> Iterator[str]:
    """What a module imports as it loads. An import inside a function serves training."""
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))
