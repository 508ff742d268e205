"""The model as MLflow calls it: one frame in, one frame out."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

from recsys.errors import RecsysError
from recsys.ids import Vocabulary, as_ids
from recsys.model.recommender import Recommender

ANY_ITEM = ["*"]  # MLflow has no null for a list, and an empty allow list has to stay an error
MARKS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}

OUTPUTS = {
    "user_id": "string",
    "rank": "long",
    "item_id": "string",
    "prediction": "float",
    "lower": "float",
    "upper": "float",
    "basis": "string",
    "score": "float",
}


def signature() -> ModelSignature:
    """Inputs have no type, since MLflow would refuse integers as strings, as doubles and as dates alike."""
    optional = ("item_id", "rating", "timestamp", "weight", "history")
    inputs = [ColSpec(AnyType(), "user_id"), *(ColSpec(AnyType(), name, required=False) for name in optional)]
    outputs = [ColSpec(kind, name, required=name.endswith("_id")) for name, kind in OUTPUTS.items()]
    lists = {"allow": ANY_ITEM, "deny": [], "where": []}
    params = [ParamSpec("k", "long", 10), *(ParamSpec(name, "string", lists[name], (-1,)) for name in lists)]
    return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(params))


class Pyfunc:
    """Pairs get predictions, and users alone get lists. Rows marked as `history` are events to fold in."""

    def __init__(self, model: Recommender) -> None:
        self.model = model
        self.users, self.items = _Ids("user_id", model.users), _Ids("item_id", model.items)

    def get_raw_model(self) -> Recommender:
        return self.model

    def predict(self, frame: pd.DataFrame, params: Mapping[str, Any]) -> pd.DataFrame:
        try:
            return self._answer(_unfolded(frame), params)
        except RecsysError as error:  # the server passes on the message of no other kind of error
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _answer(self, frame: pd.DataFrame, params: Mapping[str, Any]) -> pd.DataFrame:
        frame, history = frame.assign(user_id=self.users.text(frame["user_id"])), None
        if (past := _history_rows(frame)).any():
            history, frame = self._with_items(frame[past]), frame[~past]
        if "item_id" in frame and (history is None or frame["item_id"].notna().any()):
            return self.model.predict(self._with_items(frame), history)
        users = history if frame.empty and history is not None else frame
        allow = None if params["allow"] == ANY_ITEM else params["allow"]
        return self.model.recommend(users, params["k"], history, allow, params["deny"] or None, _where(params["where"]))

    def _with_items(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(item_id=self.items.text(frame["item_id"])) if "item_id" in frame else frame


class _Ids:
    """MLflow reads CSV with pandas' guesses, so that `007` arrives as 7 and `NA` as missing."""

    def __init__(self, name: str, known: Vocabulary) -> None:
        self.name, self.known = name, known
        self.spellings = cache(self._spellings)

    def text(self, values: pd.Series) -> pd.Series:
        """The ids that were meant, or an error where that cannot be told."""
        if values.isna().any():
            raise self._lost("is missing in a row. In CSV, MLflow also reads ids such as NA and null as missing")
        if values.dtype.kind == "f" and (values.abs() >= 2**53).any():
            raise self._lost("arrived as floating-point numbers, which have lost their last digits")
        ids = pd.Series(as_ids(values), values.index, "str")
        if values.dtype.kind not in "iufb" or not (spellings := self.spellings()):
            return ids
        meant = {read: spellings[read] for read in ids.unique() if read in spellings}
        for read, options in meant.items():
            if len(options) > 1:
                raise self._lost(f"{read} arrived as a number, and could be {' or '.join(map(repr, options))}")
        return ids.map({read: options[0] for read, options in meant.items()}).fillna(ids).astype("str")

    def _spellings(self) -> dict[str, list[str]]:
        """For each value that some known id is changed into, all the known ids that arrive as that value."""
        ids = self.known.ids
        guessed = pc.match_substring_regex(ids, r"(?i)^([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|true|false)$")
        plain = pc.match_substring_regex(ids, r"^(0|-?[1-9]\d*)$")
        spellings: dict[str, list[str]] = {}
        odd = ids.filter(pc.and_not(guessed, plain)).to_pylist()
        for spelling, read in zip(odd, as_ids(pd.Series(map(_guess, odd), dtype=object)).to_pylist(), strict=True):
            spellings.setdefault(read, []).append(spelling)
        for read in ids.filter(plain).to_pylist() if spellings else []:
            if read in spellings:
                spellings[read].append(read)
        return spellings

    def _lost(self, what: str) -> RecsysError:
        return RecsysError(f"The {self.name} {what}. Send ids as strings, in JSON or in a DataFrame.")


def _guess(text: str) -> int | float | bool:
    if text.isalpha():
        return text.lower() == "true"
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _unfolded(frame: pd.DataFrame) -> pd.DataFrame:
    """MLflow turns a dictionary of lists of strings into a single row of lists."""
    lists = [name for name in frame if isinstance(frame[name].iloc[0], list)] if len(frame) == 1 else []
    return frame.explode(lists, ignore_index=True).infer_objects() if lists else frame


def _history_rows(frame: pd.DataFrame) -> np.ndarray:
    if "history" not in frame:
        return np.zeros(len(frame), bool)
    marks = frame["history"].astype("str").str.lower().fillna("false").map(MARKS)
    if marks.isna().any():
        raise RecsysError("The history column marks rows as past events, so it must hold true, false or nothing.")
    return marks.to_numpy(bool)


def _where(conditions: list[str]) -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for condition in conditions:
        name, equals, value = condition.partition("=")
        if not equals:
            raise RecsysError(f"The filter {condition!r} must have the form COLUMN=VALUE, such as genres=Comedy.")
        where.setdefault(name, []).append(value)
    return where
