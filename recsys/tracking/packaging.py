"""A model as an MLflow folder, which scores wherever its listed requirements are installed."""

import os
import re
import shutil
import sys
from importlib.metadata import Distribution, metadata, packages_distributions, requires, version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from recsys.errors import RecsysError
from recsys.members import METHODS, is_built_in
from recsys.members.custom import Origin, origin_of
from recsys.model.recommender import Recommender
from recsys.system.source import follow_imports, write_files
from recsys.tracking.embedded import is_embedded

ROOT = Path(__file__).parents[2]
LOADER = "recsys_loader"
MODEL = "recommender"
OLDEST_PYTHON = 11  # the minor version


def package(model: Recommender, folder: Path) -> None:
    """Write a model to a new folder, with the code that scores it, pinned requirements and a signature."""
    import mlflow.pyfunc

    from recsys.tracking.pyfunc import signature

    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as name:
        staging = Path(name)
        model.save(staging / MODEL)
        libraries = _bundle(model, staging / "library")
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
    """Load the model in a registered version's folder, without importing MLflow.

    Raises:
        RecsysError: If the model is damaged, or needs a user's code that is neither installed nor trusted.
    """
    return Recommender.load(Path(folder, "data", MODEL), trust=registry_is_trusted())


def registry_is_trusted() -> bool:
    """Whether code that is stored with a version may run. Only the user can write to the home's own registry."""
    return is_embedded() or os.environ.get("RECSYS_TRUST_REGISTRY") == "1"


def python_of(folder: Path) -> str:
    """The version of Python that made an MLflow folder, such as `3.12`."""
    return re.findall(r"python_version: (\d+\.\d+)", (folder / "MLmodel").read_text("utf-8"))[0]


def _requirements(library: str) -> list[str]:
    """The installed version and, for the Pythons that are too old for it, the range that this project accepts."""
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    pin = f"{library}=={version(library)}"
    pythons = SpecifierSet(",".join(metadata(library).get_all("Requires-Python", [])))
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


def _bundle(model: Recommender, destination: Path) -> set[str]:
    """Copy the modules of recsys that scoring imports, and return the libraries that it needs.

    Every built-in method is included, because the first model that a process loads lends its code to the later ones.
    An import inside a function serves training, and is not followed.
    """
    modules = ["recsys.tracking.pyfunc", *(f"recsys.members.{name}" for name in METHODS)]
    libraries = set()
    for method, state in model.fitted.members.values():
        libraries.update(method.requirements(state))
        if not is_built_in(method):
            modules += _imported_by(origin_of(type(method)))
    files, outside = follow_imports(ROOT, modules, lambda top: top == "recsys")
    write_files(files, destination)
    for top in {module.partition(".")[0] for module in outside} - sys.stdlib_module_names:
        libraries.update(_distributions(top))
    return libraries


def _imported_by(origin: Origin) -> frozenset[str]:
    """The modules outside its own code that a user's method imports as it loads."""
    if not origin.files:
        raise RecsysError(f"The member {origin.name!r} is defined in a script. Move it to a module, to serve it.")
    return origin.imports


def _distributions(package: str) -> list[str]:
    """What to install for an importable package. Most have its name, and looking the others up is slow."""
    if any(Distribution.discover(name=package)):
        return [package]
    return packages_distributions().get(package, [])
