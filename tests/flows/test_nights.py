"""A short form of the benchmark of sixty nights."""

import pytest
from planted import SEED

from benchmarks.nights import SOUND, Simulation
from benchmarks.shop import Shop
from recsys.tracking.packaging import unpack


@pytest.mark.timeout(600)
def test_every_sound_night_is_promoted_and_no_broken_one(project):
    shop = Shop(users=1500, items=160, daily_events=1200, sale_days=(23,), new_catalogue_day=25, seed=SEED)
    surprises = {21: "user and item swapped", 22: "a harmful upgrade", 24: "new keys"}
    nights = list(Simulation(shop, project.folder, ["ease", "popular"]).run(range(20, 28), surprises))
    assert [night for night in nights if night.promoted != (night.kind in SOUND)] == []
    assert "swapped" in nights[1].verdict
    assert "lists are worse than those of the champion on the same earlier test" in nights[2].verdict
    listed = unpack(project.registry.require().folder()).recommend().item_id
    assert not set(listed) & set(shop.until(25).item_id)
