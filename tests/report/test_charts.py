from hypothesis import given
from hypothesis import strategies as st

from recsys.report.charts import Axis


def test_an_axis_runs_between_round_numbers():
    axis = Axis.over([0.873, 0.941])
    assert list(axis.ticks.values()) == ["0.86", "0.88", "0.90", "0.92", "0.94", "0.96"]
    assert (axis.across(0.885), axis.down(0.885)) == ("25.00%", "75.00%")


@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 6)), min_size=1))
def test_every_value_lies_on_its_axis_whose_ticks_are_few_and_distinct(values):
    axis = Axis.over(values)
    assert all(0 <= float(axis.across(value).rstrip("%")) <= 100 for value in values)
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 6
