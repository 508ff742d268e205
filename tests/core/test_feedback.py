import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import training_of
from tables import read_with

from recsys.blending.fitted import FittedMembers, Holdout
from recsys.core.events import Events
from recsys.core.feedback import apply_returns, units_kept
from recsys.errors import RecsysError
from recsys.members.inputs import Training
from recsys.training.split import Split


@pytest.fixture
def read(tmp_path):
    def dataset(text):
        (tmp_path / "events.csv").write_text(text.replace(" ", "\n"))
        return read_with(tmp_path / "events.csv")[0]

    return dataset


def pairs_of(dataset, user, item):
    return set(zip(dataset.users.decode(user), dataset.items.decode(item), strict=True))


def learned(dataset, rows=slice(None)):
    """The pairs that members are fitted on, and the rejected ones."""
    training = training_of(dataset, rows)
    rejected = set() if training.rejected is None else pairs_of(dataset, *training.rejected.nonzero())
    return pairs_of(dataset, training.history.user, training.history.item), rejected


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-5, 5).filter(bool)), min_size=1))
def test_returns_agree_with_a_stack_of_units(lines):
    stacks = {pair: [] for pair, _ in lines}
    for row, (pair, units) in enumerate(lines):
        stacks[pair] = stacks[pair] + [row] * units if units > 0 else stacks[pair][:units]
    expected = [stacks[pair].count(row) for row, (pair, _) in enumerate(lines)]
    pair, units = np.array(lines).T
    assert units_kept(pair, np.arange(len(lines)), units.astype(float)).tolist() == expected


def test_a_return_undoes_the_latest_earlier_units_of_its_own_pair(read):
    dataset = read("user,item,quantity,time a,x,1,5 a,x,-93,4 b,x,1,3 a,x,3,3 a,x,100,2 a,x,-5,1")
    events = apply_returns(dataset.events)
    assert events.time.tolist() == [5, 3, 2]
    np.testing.assert_allclose(events.weight, [1, 1, 2])


def test_only_an_item_of_which_the_user_keeps_nothing_is_rejected(read):
    dataset = read("user,item,quantity all,x,2 all,x,-2 part,x,2 part,x,-1 again,x,1 again,x,-1 again,x,1 old,x,-1")
    assert learned(dataset) == ({("part", "x"), ("again", "x")}, {("all", "x"), ("old", "x")})


def test_nothing_of_a_rejected_pair_is_learned_but_a_low_rating(read):
    text = "user,item,event,rating a,x,view, a,x,dislike, a,x,view, b,x,dislike,1 c,x,buy,5 c,x,refund, d,x,rate,4"
    dataset = read(text)
    assert learned(dataset) == ({("b", "x"), ("d", "x")}, {("a", "x"), ("b", "x"), ("c", "x")})
    assert (training_of(dataset).history.weight > 0).all()


def test_a_return_after_the_cut_leaves_the_purchase_before_it(read):
    others = " ".join(f"u{n},y,1,{200 + n}" for n in range(30))
    dataset = read(f"user,item,quantity,time a,x,1,100 {others} a,x,-1,900")
    split = Split(dataset, "time")
    assert ("a", "x") in learned(dataset, split.test.fit)[0]
    assert learned(dataset, split.test.fit)[1] == set()
    assert ("a", "x") not in learned(dataset, split.final.fit)[0]
    assert learned(dataset, split.final.fit)[1] == {("a", "x")}


def test_a_split_by_last_event_tests_on_no_negative_feedback(read):
    others = " ".join(f"u{n},y,buy,1" for n in range(30))
    own = "a,w,dislike,1 a,x,buy,2 a,y,buy,3 a,y,refund,4 a,z,buy,5 a,x,refund,6"
    split = Split(read(f"user,item,event,time {own} {others}"), "last")
    assert split.depth[:6].tolist() == [np.inf, np.inf, 1, 1, 0, 0]


@pytest.mark.parametrize("repeats", [False, True])
def test_a_rejected_item_is_not_relevant_in_the_test(read, repeats):
    before = "a,seen,view,1 a,hated,dislike,1"
    after = "a,hated,view,2 a,meh,view,2 a,meh,dislike,3 a,back,buy,2 a,back,refund,3 a,good,buy,2 b,meh,dislike,2"
    dataset = read(f"user,item,event,time {before} {after}")
    test = Holdout(FittedMembers(training_of(dataset, slice(2), repeats), {}), dataset.events[2:])
    users, relevant = test.relevant
    assert pairs_of(dataset, users[relevant.nonzero()[0]], relevant.indices) == {("a", "good")}


def test_rejected_items_are_stored_and_follow_their_users(read):
    training = Training.from_arrays(training_of(read("user,item,event a,x,view b,x,dislike c,y,view")).arrays())
    assert training.take_users(np.array([1, 2])).rejected.toarray()[:, :2].tolist() == [[True, False], [False, False]]
    query = training.query(np.array([2, 1]), Events.of([0], [1], weight=[-1]))
    assert query.rejected.toarray()[:, :2].tolist() == [[False, True], [True, False]]
    assert len(query.history) == 0


def test_negative_feedback_alone_cannot_be_trained_on(read):
    with pytest.raises(RecsysError, match="disliked or returned"):
        training_of(read("user,item,event a,x,view a,x,dislike"))
