"""Ids as they were sent. MLflow reads CSV with pandas' guesses, so that `007` arrives as 7 and `NA` as missing."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pyarrow.compute as pc

from recsys.core.columns import spell
from recsys.core.ids import Vocabulary, as_ids
from recsys.errors import RecsysError

GUESSED = r"(?i)^([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|true|false)$"
PLAIN = r"^(0|-?[1-9]\d*)$"
REMEDY = "Send ids as strings, in JSON or in a DataFrame."


@dataclass(frozen=True)
class Spellings:
    column: str
    known: Vocabulary

    def restore(self, values: pd.Series) -> pd.Series:
        """As text. A number stands for the one known id that reads as it; where that cannot be told, it is an error."""
        if values.isna().any():
            raise RecsysError(f"A row has no {self.column}. MLflow reads NA and null in CSV as missing too. {REMEDY}")
        ids = pd.Series(as_ids(values), values.index, "str")
        if pd.api.types.is_string_dtype(values) or not self._sources:
            return ids
        changed = ids.isin(self._sources) & ~values.map(type).isin([str])
        for read in ids[changed].unique():
            if len(options := self._sources[read]) > 1:
                either = " or ".join(map(repr, options))
                raise RecsysError(f"The {self.column} {read} arrived as a number, and could be {either}. {REMEDY}")
        return ids.mask(changed, ids[changed].map(lambda read: self._sources[read][0]))

    @cached_property
    def _sources(self) -> dict[str, list[str]]:
        """For each value that a known id is changed into, all the known ids that arrive as it."""
        ids, sources = self.known.ids, dict[str, list[str]]()
        plain = pc.match_substring_regex(ids, PLAIN)
        for spelling in ids.filter(pc.and_not(pc.match_substring_regex(ids, GUESSED), plain)).to_pylist():
            sources.setdefault(str(spell(_guess(spelling))), []).append(spelling)
        for number in sources.keys() & ids.filter(plain).to_pylist() if sources else ():
            sources[number].append(number)
        return sources


def _guess(text: str) -> int | float | bool:
    if text.isalpha():
        return text.lower() == "true"
    return int(text) if text.lstrip("+-").isdigit() else float(text)
