"""Named arrays: the form of everything that is fitted, and how it lies on disk."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]
Mask = NDArray[np.bool_]  # one flag for each row, user or item
Indices = NDArray[np.integer]  # codes of users or items, positions in another array, or an `indptr`
Floats = NDArray[np.floating]  # scores, ratings, weights or times
Arrays = dict[str, Array]

MAPPED_BYTES = 2**20  # a mapping holds a file descriptor, and a model has hundreds of small arrays


def nest(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def pack(prefix: str, matrix: sparse.csr_array) -> Arrays:
    parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": np.array(matrix.shape)}
    return nest(prefix, parts)


def unpack(prefix: str, arrays: Mapping[str, Array]) -> sparse.csr_array:
    data, indices, indptr, shape = (arrays[f"{prefix}.{part}"] for part in ("data", "indices", "indptr", "shape"))
    return sparse.csr_array((data, indices, indptr), shape=tuple(shape))


def csr_parts(matrix: sparse.csr_array) -> tuple[Array, Array, Array]:
    """`indptr`, `indices` and `data`, in the one set of types that kernels are compiled for."""
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
    return indptr, indices.view(np.uint32), matrix.data.astype(np.float32, copy=False)


def offsets(counts: Array) -> Array:
    """Where each of several consecutive runs starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def save_arrays(folder: Path, arrays: Mapping[str, Array]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array, allow_pickle=False)


def load_arrays(folder: Path) -> Arrays:
    """Large arrays are mapped, copy-on-write because Numba would compile every kernel again for read-only ones."""
    return {
        path.stem: np.asarray(np.load(path, mmap_mode="c" if path.stat().st_size > MAPPED_BYTES else None))
        for path in sorted(folder.glob("*.npy"))
    }
