"""Invented events of any size, the same for the same seed.

What is planted:

- Long tails. Users' activity and items' popularity are log-normal, and a larger catalogue is more unequal.
- Tastes. Each item has a genre and each user a liking for every genre, which decides what the user picks.
- Ratings of 1 to 5: a user bias, an item bias that rises with popularity, the product of the user's likings with
  the item's genre and its faint traces of the others, and noise.
- Time. Over two years users arrive, come back for sessions and leave. Half of the items are there from the start
  and the rest are released later; a share of all picks goes to recent releases, and none to an unreleased item.

No pair occurs twice, and rows are in time order, so the first rows of a table are an earlier export of it.
"""

import math
import random
from itertools import product

import numpy as np
import pandas as pd
from numpy.random import Generator

from recsys.arrays import Array, Floats, Indices, offsets
from recsys.core.events import DAY
from recsys.errors import RecsysError
from recsys.kernels.parallel import in_parallel, kernel

START = 1_704_067_200  # 1 January 2024
PERIOD = 730 * DAY
RECENT = 90 * DAY
RECENT_SHARE = 0.2
SESSION_EVENTS = 4
SESSION_SECONDS = 1800
MAX_DRAWS = 20  # for an item that the user does not have yet

GENRES = {
    "Sci-Fi": ("Orbital Quantum Android Martian Stellar Cryogenic Lunar", "Colony Signal Voyage Protocol Fleet Relay"),
    "Western": ("Dusty Lawless Prairie Outlaw Sundown Rawhide Tumbleweed", "Sheriff Canyon Saloon Posse Ranch Trail"),
    "Romance": ("Tender Moonlit Parisian Summer Darling Secret Sweetest", "Kiss Wedding Letters Waltz Promise Hearts"),
    "Horror": ("Haunted Rotting Cursed Howling Undead Bloody Nameless", "Crypt Cellar Doll Asylum Coven Scarecrow"),
    "Comedy": ("Awkward Clumsy Bumbling Accidental Silly Hapless Wacky", "Roommates Uncle Holiday Intern Picnic Twins"),
    "Crime": ("Crooked Undercover Stolen Ruthless Forged Midnight Cold", "Alibi Heist Witness Detective Ransom Cartel"),
    "Fantasy": ("Enchanted Elven Runic Mystic Winged Spellbound Fabled", "Dragon Throne Wizard Amulet Realm Quest"),
    "Nature": ("Wild Arctic Migrating Tropical Untamed Alpine Coastal", "Wolves Reef Rainforest Whales Herds Wetlands"),
}
TITLES = [
    [f"The {first} {second} ({genre})" for first, second in product(firsts.split(), seconds.split())]
    for genre, (firsts, seconds) in GENRES.items()
]


def sample() -> pd.DataFrame:
    """20,000 ratings of invented films, with a `title` that tells the genre."""
    titles = np.random.default_rng(0).permuted(TITLES, axis=1).T.ravel()
    table = generate(20_000, users=500, items=len(titles))
    return table.assign(title=titles[table["item_id"] - 1])


def generate(events: int, users: int, items: int, seed: int = 0, rated: bool = True) -> pd.DataFrame:
    """A table of so many invented events, with user_id, item_id, rating (if `rated`) and timestamp (in seconds).

    Ids count from 1, in order of arrival and of release. Item n has the genre `(n - 1) % len(GENRES)`.

    Raises:
        RecsysError: A size is under 1, or there are more events than user-item pairs.
    """
    if min(events, users, items) < 1 or events > users * items:
        raise RecsysError(
            f"{users} users and {items} items cannot give {events} events without repeating a pair. "
            "Ask for at least one of each, and for no more events than users times items."
        )
    rng = np.random.default_rng(seed)
    arrival = np.sort(rng.uniform(-0.2, 1, users)).clip(0) * PERIOD
    stay = np.minimum(rng.exponential(PERIOD, users), PERIOD - arrival)
    activity = rng.lognormal(0, 1, users) * stay**0.7
    sizes = _events_per_user(rng, events, activity, most=max(items // 2, math.ceil(events / users)))
    user = np.repeat(np.arange(users, dtype=np.int32), sizes)
    time = _times(rng, user, sizes, arrival, stay)

    release = np.sort(rng.uniform(-1, 1, items)) * PERIOD
    popularity = rng.standard_normal(items)
    genre = np.eye(len(GENRES))[:, np.arange(items) % len(GENRES)]
    liking = rng.standard_normal((users, len(GENRES)))
    item = _picks(rng, sizes, time, np.exp(1.5 * liking), genre * items ** (0.19 * popularity), release)
    time = np.maximum(time, release[item])

    order = np.argsort(time)
    columns = {"user_id": user[order] + 1, "item_id": item[order] + 1}
    if rated:
        columns["rating"] = _ratings(rng, user, item, liking, genre, popularity)[order]
    return pd.DataFrame(columns | {"timestamp": START + time[order].astype(np.int64)}, copy=False)


def _events_per_user(rng: Generator, events: int, activity: Floats, most: int) -> Indices:
    """Each user's number of events: at least one where there are enough to go round."""
    sizes = np.full(len(activity), 1 if events >= len(activity) else 0)
    while left := events - sizes.sum():
        weights = np.where(sizes < most, activity, 0)
        sizes = np.minimum(sizes + rng.multinomial(left, weights / weights.sum()), most)
    return sizes


def _times(rng: Generator, user: Indices, sizes: Indices, arrival: Floats, stay: Floats) -> Floats:
    """Seconds from the start to each event."""
    sessions = sizes // SESSION_EVENTS + 1
    opening = np.repeat(arrival, sessions) + np.repeat(stay, sessions) * rng.random(sessions.sum())
    session = offsets(sessions)[user] + rng.integers(sessions[user])
    return opening[session] + rng.uniform(0, SESSION_SECONDS, len(user))


def _picks(rng: Generator, sizes: Indices, time: Floats, taste: Floats, appeal: Floats, release: Floats) -> Indices:
    """The item of each event. `taste` is users by genres and `appeal` genres by items, both as sampling weights."""
    taste, appeal = (np.pad(weights, ((0, 0), (1, 0))).cumsum(axis=1) for weights in (taste, appeal))
    item = np.empty(len(time), np.int32)
    in_parallel(_pick, len(sizes), rng.integers(2**30), offsets(sizes), time, taste, appeal, release, item)
    return item


def _ratings(rng: Generator, user: Indices, item: Indices, liking: Floats, genre: Floats, popularity: Floats) -> Array:
    user_bias, item_bias = rng.normal(0, 0.35, len(liking)), rng.normal(0.12 * popularity, 0.35)
    rating = rng.normal(2.85, 0.5, len(user))
    rating += user_bias[user] + item_bias[item]
    for likings, traits in zip(liking.T, rng.normal(0.6 * genre, 0.15), strict=True):
        rating += likings.astype(np.float32)[user] * traits.astype(np.float32)[item]
    return rating.round().clip(1, 5).astype(np.int8)


@kernel
def _pick(
    start: int,
    stop: int,
    seed: int,
    indptr: Indices,
    time: Floats,
    taste: Floats,
    appeal: Floats,
    release: Floats,
    item: Indices,
) -> None:
    """Draw a genre and then an item, from running totals. A user who has exhausted their tastes takes any other."""
    random.seed(seed + start)  # Numba's own generator, of which each thread has one
    last_user = np.full(len(release), -1)
    for user in range(start, stop):
        for event in range(indptr[user], indptr[user + 1]):
            available = max(_count_up_to(release, time[event]), event - indptr[user] + 1)
            first = _count_up_to(release, time[event] - RECENT) if random.random() < RECENT_SHARE else 0
            pick = 0
            for _ in range(MAX_DRAWS):
                pick = _draw(appeal[_draw(taste[user], 0, len(appeal))], first, available)
                if last_user[pick] != user:
                    break
            while last_user[pick] == user:
                pick = (pick + 1) % available
            item[event] = pick
            last_user[pick] = user


@kernel
def _draw(totals: Floats, first: int, stop: int) -> int:
    """One of `range(first, stop)`, where n has the weight `totals[n + 1] - totals[n]`."""
    drawn = _count_up_to(totals, totals[first] + random.random() * (totals[stop] - totals[first])) - 1
    return min(drawn, stop - 1)


@kernel
def _count_up_to(ascending: Floats, limit: float) -> int:
    """`np.searchsorted(side="right")`, but quick to compile."""
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] <= limit else (low, middle)
    return low
