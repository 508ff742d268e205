"""The items as users speak of them: by id, title and attribute."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.core.ids import Vocabulary, as_ids
from recsys.errors import RecsysError
from recsys.model.tables import as_series

Where = Mapping[str, Any]


@dataclass(frozen=True)
class Catalogue:
    items: Vocabulary
    titles: pa.Array | None  # an entry per item id
    attributes: pa.Table | None  # a row per item id, as text or lists of text

    def describe(self, codes: Array, prefix: str = "") -> dict[str, pd.Series]:
        """Output columns for these items: the id, and the title if the model has titles."""
        titles = {} if self.titles is None else {f"{prefix}title": pd.Series(self.titles.take(codes), dtype="str")}
        return {f"{prefix}item_id": self.items.decode(codes), **titles}

    def titles_of(self, item_ids: Any) -> pd.Series | None:
        if self.titles is None:
            return None
        item_ids = as_series(item_ids)
        codes = self.items.encode(item_ids)
        titles = self.titles.take(pa.array(codes, mask=codes == self.items.unknown))
        return pd.Series(titles, item_ids.index, "str", "title")

    def among(self, item_ids: pd.Series) -> Array:
        """A mask over item codes."""
        mask = np.zeros(self.items.size, bool)
        mask[self.items.encode(item_ids)] = True
        mask[self.items.unknown] = False
        return mask

    def having(self, name: str, values: Any) -> Array:
        """A mask over item codes: those whose attribute is, or lists, any of the values."""
        names = [] if self.attributes is None else self.attributes.column_names
        if self.attributes is None or name not in names:
            remedy = f"Choose from {', '.join(names)}" if names else "Retrain with --item-features to filter by them"
            raise RecsysError(f"The items have no attribute {name!r}. {remedy}.")
        cells, owners = self.attributes[name].combine_chunks(), np.arange(len(self.items))
        if isinstance(cells, pa.ListArray | pa.LargeListArray):
            cells, owners = cells.flatten(), cells.value_parent_indices().to_numpy()
        wanted = as_ids(as_series(values)).cast(cells.type)
        if not len(wanted):
            raise RecsysError(f"The filter on {name} lists no value. Give at least one, or leave the filter out.")
        if absent := wanted.filter(pc.invert(pc.is_in(wanted, cells))).to_pylist():
            usual = ", ".join(map(repr, cells.to_pandas().value_counts().index[:8]))
            raise RecsysError(f"No item has {name} = {absent[0]!r}. Its most usual values are {usual}.")
        mask = np.zeros(self.items.size, bool)
        mask[owners[pc.is_in(cells, wanted).to_numpy(zero_copy_only=False)]] = True
        return mask
