"""What every method promises. The shared contract tests hold each registered method to it."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

from recsys.arrays import Array, Arrays
from recsys.core.settings import Settings
from recsys.members.inputs import Pairs, Query, Shape, Training
from recsys.members.signals import Signal, Table


class Cost(NamedTuple):
    """An estimate for one fit."""

    seconds: float  # of CPU time
    memory: float  # bytes at the peak, beyond the interpreter and the training rows


class Span(NamedTuple):
    """A range for tuning, searched on a log scale; of whole numbers if both ends are."""

    low: float
    high: float


@dataclass
class Fitting:
    """One fit under way."""

    seed: int = 0
    curves: dict[str, list[float]] = field(default_factory=dict)

    def record(self, metric: str, value: float) -> None:
        """Add the next epoch's value to a curve."""
        self.curves.setdefault(metric, []).append(float(value))


class Method(Settings):
    """A way to learn from events. Its fields are its settings, and all that it learns is named arrays.

    Scoring may import only NumPy, SciPy and Numba: any other library is imported inside `fit`.
    """

    space: ClassVar[dict[str, Span | list[object]]] = {}
    """The settings worth tuning, each with a range or a list of choices."""

    threaded: ClassVar[bool] = True
    """Whether a fit can use several cores."""

    folds_in: ClassVar[bool] = True
    """Whether a user who was not fitted on gets personal scores from their history."""

    reads_features: ClassVar[bool] = False
    """Whether it learns from side features. A blend then keeps it for users and items that have nothing else."""

    user_arrays: ClassVar[tuple[str, ...]] = ()
    """The names of the fitted arrays that have a row for each user code. Erasing a user removes their row."""

    def obstacle(self, shape: Shape) -> str | None:
        """Why this method cannot learn from such data, if so: a phrase such as "it needs timestamps"."""
        return None

    @abstractmethod
    def cost(self, shape: Shape) -> Cost: ...

    def cheaper(self, shape: Shape) -> Self | None:
        """The next smaller form that is still worth fitting. The planner steps down until a form fits its budget."""
        return None

    @abstractmethod
    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        """Finite, numeric arrays. The same data and seed give the same ones."""

    def requirements(self, state: Arrays) -> list[str]:
        """The packages that scoring with this state needs beyond NumPy, SciPy and Numba."""
        return []

    def take_users(self, state: Arrays, users: Array) -> Arrays:
        """The state with nothing of the other users' own. Override it if `user_arrays` cannot say where that lies.

        Args:
            state: What `fit` gave. It is not altered.
            users: The codes to keep, ascending. Each one's place in this array is its new code.
        """
        return {name: array[users] if name in self.user_arrays else array for name, array in state.items()}


class Rater(Method):
    """Answers: what would this user give this item?"""

    on_scale: ClassVar[bool] = True
    """False if `predict` gives a mere signal, which the blend calibrates to ratings."""

    def obstacle(self, shape: Shape) -> str | None:
        return None if shape.ratings or isinstance(self, Ranker) else "it needs ratings"

    @abstractmethod
    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        """A finite float32 for each pair, unknown users and items included. The blend clips it to the scale."""

    def item_factors(self, state: Arrays) -> Array | None:
        """A vector for each item, if it has some by which the blend can tell which items the same users like."""
        return None


class ProbabilisticRater(Rater):
    """A rater that knows how likely each rating is."""

    @abstractmethod
    def distribution(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        """Pairs by `query.scale.levels`; each row sums to 1."""

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        return self.distribution(state, query, pairs) @ query.rating_scale.levels


class Ranker(Method):
    """Answers: which items should this user see next?"""

    logarithmic: ClassVar[bool] = False
    """Whether scores are logarithms of chances, up to a constant for each user, so that their size has a meaning."""

    @abstractmethod
    def score(self, state: Arrays, query: Query) -> Array:
        """Query rows by all items, seen ones too, as finite float32; higher is better. Callers keep batches small."""

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        """What a blend weighs. The first signal is `score` itself; any others are further views of the same fit."""
        return {"score": Table(self.score(state, query))}


class CompactRanker(Ranker):
    """A ranker whose signals need no table of users by all items, so that batches can be large."""

    @abstractmethod
    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]: ...

    def score(self, state: Arrays, query: Query) -> Array:
        return next(iter(self.signals(state, query).values())).dense()


class Member(NamedTuple):
    """A method, fitted."""

    method: Method
    state: Arrays
