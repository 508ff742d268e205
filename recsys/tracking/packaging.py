"""A model as an MLflow folder, which scores wherever its listed requirements are installed."""

import ast
import shutil
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from recsys.members import METHODS
from recsys.model.recommender import Recommender

ROOT = Path(__file__).parents[2]
LOADER = "recsys_loader"
MODEL = "recommender"


def package(model: Recommender, folder: Path) -> None:
    import mlflow.pyfunc

    from recsys.tracking.pyfunc import signature

    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as name:
        staging = Path(name)
        model.save(staging / MODEL)
        libraries = _bundle(staging / "library")
        libraries.update(*(method.requirements(state) for method, state in model.panel.members.values()))
        shutil.copyfile(ROOT / "recsys/tracking/loader.py", staging / f"{LOADER}.py")
        mlflow.pyfunc.save_model(
            folder,
            loader_module=LOADER,
            data_path=str(staging / MODEL),
            code_paths=[str(staging / f"{LOADER}.py"), str(staging / "library")],
            signature=signature(),
            input_example=_example(model),
            pip_requirements=[f"{library}=={version(library)}" for library in sorted(libraries)],
            uv_project_path=staging,  # or MLflow adds the lock file of whatever project it is run in
        )


def unpack(folder: Path | str) -> Recommender:
    """The model in an MLflow folder, without importing MLflow."""
    return Recommender.load(Path(folder, "data", MODEL))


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
