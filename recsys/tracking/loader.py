"""MLflow's way into a packaged model. It is copied to the top of the model's code, beside the bundled library.

An installed recsys with the very same source is preferred, as it is whole and its kernels are already compiled.
"""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _is_installed(bundle: Path) -> bool:
    spec = find_spec("recsys")
    if spec is None or spec.origin is None:
        return False
    twins = ((file, Path(spec.origin).parent / file.relative_to(bundle)) for file in bundle.rglob("*.py"))
    return all(twin.exists() and twin.read_bytes() == file.read_bytes() for file, twin in twins)


def _load_pyfunc(data_path: str) -> Any:
    library = Path(data_path).parents[1] / "code" / "library"
    if "recsys" not in sys.modules and not _is_installed(library / "recsys"):
        sys.path.insert(0, str(library))

    from recsys.model.recommender import Recommender
    from recsys.tracking.pyfunc import Pyfunc

    return Pyfunc(Recommender.load(data_path, trust=True))  # MLflow has already run this folder's code
