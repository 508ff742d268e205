"""Allow lists, deny lists and attribute filters."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from recsys.arrays import Array
from recsys.core.ids import Vocabulary, as_ids
from recsys.errors import RecsysError
from recsys.model.catalogue import Catalogue, Where
from recsys.model.tables import Ids, as_series, id_column


def parse_where(conditions: Iterable[str]) -> dict[str, list[str]]:
    """Values of one column are alternatives, and every column must match."""
    where: dict[str, list[str]] = {}
    for condition in conditions:
        column, equals, value = condition.partition("=")
        if not (column and equals):
            raise RecsysError(f"A `where` filter has the form COLUMN=VALUE, such as genres=Comedy, not {condition!r}.")
        where.setdefault(column, []).append(value)
    return where


@dataclass(frozen=True)
class Filters:
    catalogue: Catalogue
    allowed: Array  # a mask over item codes
    denials: pd.DataFrame  # user_id and item_id as text; a user with no item gets no list

    @classmethod
    def of(cls, catalogue: Catalogue, allow: Ids | None, deny: Ids | None, where: Where | None) -> Self:
        masks = [catalogue.having(name, values) for name, values in (where or {}).items()]
        masks.append(np.arange(catalogue.items.size) != catalogue.items.unknown)
        if allow is not None:
            masks.append(_allow_mask(catalogue, allow))
        if not np.all(masks, axis=0).any():
            raise RecsysError("No item passes the allow list and every `where` filter at once. Loosen one of them.")
        denials = _NO_DENIALS if deny is None else _denials(deny)
        if len(denials):
            for_all = denials["user_id"].isna()
            masks.append(~catalogue.among(denials["item_id"][for_all]))
            denials = denials[~for_all]
        return cls(catalogue, np.all(masks, axis=0), denials)

    def served(self, users: Vocabulary) -> Array:
        """The places of the users who may have a list."""
        mask = np.ones(users.size, bool)
        if len(self.denials):
            mask[users.encode(self.denials["user_id"][self.denials["item_id"].isna()])] = False
        return np.flatnonzero(mask[:-1])

    def denied(self, users: Vocabulary) -> sparse.csr_array | None:
        """These users by item codes."""
        if not len(self.denials):
            return None
        items = self.catalogue.items
        pairs = users.encode(self.denials["user_id"]), items.encode(self.denials["item_id"])
        return sparse.csr_array((np.ones(len(self.denials), bool), pairs), (users.size, items.size))


_NO_DENIALS = pd.DataFrame({"user_id": [], "item_id": []}, dtype="str")


def _allow_mask(catalogue: Catalogue, allow: Ids) -> Array:
    if isinstance(allow, pd.DataFrame) and "user_id" in allow:
        raise RecsysError("An allow list holds for every user, so it takes an item_id column and no user_id column.")
    item_ids = id_column(allow, "item_id", "allow list")
    if item_ids.empty:
        raise RecsysError("The allow list is empty, so nothing could be listed. Add items to it, or leave it out.")
    if not (mask := catalogue.among(item_ids)).any():
        raise RecsysError(
            f"The model knows no item of the allow list, which starts with '{item_ids.iloc[0]}'. "
            f"Use the ids that it was trained on, such as '{catalogue.items.ids[0]}'."
        )
    return mask


def _denials(deny: Ids) -> pd.DataFrame:
    frame = deny if isinstance(deny, pd.DataFrame) else as_series(deny).to_frame("item_id")
    columns = {name: pd.Series(as_ids(frame[name]), dtype="str") for name in _NO_DENIALS if name in frame}
    if not columns:
        raise RecsysError("A deny list needs a user_id column, an item_id column or both. Rename or add one.")
    return pd.DataFrame(columns).reindex(columns=_NO_DENIALS.columns).astype("str")
