"""What a user made of items that are like the one in question, such as the other films of a series."""

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.fitted import FittedMembers
from recsys.core.events import History
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.simd import LANES, load, padded, repeat, store, total
from recsys.members.inputs import Pairs, Training
from recsys.members.parts.traits import Traits

RANK = 64
REACH = 256  # entries on each side of the moment
SITTING = 40  # seconds, within which ratings are taken to be made together
WEIGHINGS = 5


def likenesses(fitted: FittedMembers, leader: str | None) -> list[Array]:
    """Unit vectors for the items: by who touched them, and by who likes them if the leader has such factors."""
    found = [fitted.derive("rating_audiences", _embed)]
    factors = fitted.rater(leader).item_factors(fitted.members[leader].state) if leader else None
    if factors is not None:
        found.append(fitted.derive(f"rating_tastes_{leader}", lambda _: _unit(factors)))
    return [arrays["items"] for arrays in found]


def weighed(vectors: Array, rated: History, values: Array, pairs: Pairs, place: Array) -> Array:
    """Pairs by weighings by the eight columns of `values`, summed over the user's entries near `place`.

    With s an entry's likeness to the item and n its nearness in time, the weights are s⁴, s¹², n·s², n·s⁶, and then
    s for the most alike entry alone.
    """
    sums = np.empty((len(pairs), WEIGHINGS * LANES), np.float32)
    given = (rated.indptr, rated.item, rated.time, values, pairs.row, pairs.item, pairs.time, place)
    in_parallel(_weigh, len(pairs), vectors, *given, sums)
    return sums.reshape(len(pairs), WEIGHINGS, LANES)


def _embed(training: Training) -> Arrays:
    blocks = Traits.of(training, "items").learn(RANK, 0, np.random.default_rng(0))[1]
    block = blocks.get("touched")
    return _unit(block.columns * block.strength ** (1 / 6) if block else np.zeros((training.n_items, 1)))


def _unit(vectors: Array) -> Arrays:
    width = vectors.shape[1]
    vectors = np.pad(np.ascontiguousarray(vectors, np.float32), ((0, 0), (0, padded(width) - width)))
    return {"items": vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-9))}


@kernel
def _weigh(
    start: int,
    stop: int,
    vectors: Array,
    indptr: Array,
    seen: Array,
    seen_time: Array,
    values: Array,
    row: Array,
    item: Array,
    time: Array,
    place: Array,
    sums: Array,
) -> None:
    for pair in range(start, stop):
        alike = very_alike = near = near_alike = nearest = repeat(0)
        most, asked = np.float32(0), item[pair]
        first, end = max(indptr[row[pair]], place[pair] - REACH), min(indptr[row[pair] + 1], place[pair] + REACH)
        for entry in range(np.uint64(first), np.uint64(end)):
            products = repeat(0)
            for k in range(0, vectors.shape[1], LANES):
                products = products + load(vectors, asked, k) * load(vectors, seen[entry], k)
            cosine, value = max(total(products), np.float32(0.01)), load(values, entry, 0)
            if cosine > most:
                most, nearest = cosine, repeat(cosine) * value
            square, nearness = cosine * cosine, np.float32(SITTING / (SITTING + abs(seen_time[entry] - time[pair])))
            fourth, timely = square * square, nearness * np.sqrt(nearness) * square
            alike, very_alike = alike + repeat(fourth) * value, very_alike + repeat(fourth * fourth * fourth) * value
            near, near_alike = near + repeat(timely) * value, near_alike + repeat(timely * fourth) * value
        store(sums, pair, 0, alike)
        store(sums, pair, LANES, very_alike)
        store(sums, pair, 2 * LANES, near)
        store(sums, pair, 3 * LANES, near_alike)
        store(sums, pair, 4 * LANES, nearest)
