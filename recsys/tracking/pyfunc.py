"""The model as MLflow calls it: one frame in, one frame out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

from recsys.arrays import Array
from recsys.data.history import history_settings
from recsys.data.schema.roles import choices
from recsys.errors import RecsysError
from recsys.model.filters import parse_where
from recsys.model.recommender import Recommender
from recsys.tracking.spellings import Spellings

ANY_ITEM = ["*"]  # MLflow has no null for a list, and an empty allow list has to stay an error
FEEDBACK_COLUMNS = ("event", "event_type", "action", "kind", "type", "quantity", "count", "plays", "watch_time")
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


def signature(model: Recommender) -> ModelSignature:
    """Inputs have no type, since MLflow would refuse integers as strings, as doubles and as dates alike.

    MLflow drops the columns that are not named here, so these include those of the model's own events.
    """
    own = [name for role, name in choices(history_settings(model.about)).items() if role not in ("user", "item")]
    named = ["item_id", "rating", "timestamp", "weight", "history", *FEEDBACK_COLUMNS, *map(str, own)]
    optional = [name for name in dict.fromkeys(named) if name not in ("", "user_id")]
    inputs = [ColSpec(AnyType(), "user_id"), *(ColSpec(AnyType(), name, required=False) for name in optional)]
    outputs = [ColSpec(kind, name, required=name.endswith("_id")) for name, kind in OUTPUTS.items()]
    lists = {"allow": ANY_ITEM, "deny": [], "where": []}
    params = [ParamSpec("k", "long", 10), *(ParamSpec(name, "string", lists[name], (-1,)) for name in lists)]
    return ModelSignature(Schema([*inputs]), Schema([*outputs]), ParamSchema(params))


class Pyfunc:
    """Pairs get predictions, and users alone get lists. Rows marked as `history` are events to fold in."""

    def __init__(self, model: Recommender) -> None:
        self.model = model
        self.users, self.items = Spellings("user_id", model.users), Spellings("item_id", model.items)

    def get_raw_model(self) -> Recommender:
        return self.model

    def predict(self, frame: pd.DataFrame, params: Mapping[str, Any]) -> pd.DataFrame:
        try:
            return self._answer(_unfolded(frame), params)
        except RecsysError as error:  # the server passes on the message of no other kind of error
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _answer(self, frame: pd.DataFrame, params: Mapping[str, Any]) -> pd.DataFrame:
        frame, history = frame.assign(user_id=self.users.restore(frame["user_id"])), None
        if (past := _history_rows(frame)).any():
            history, frame = self._with_items(frame[past]), frame[~past]
        allow = None if params["allow"] == ANY_ITEM else params["allow"]
        filters = allow, params["deny"] or None, parse_where(params["where"]) or None
        if "item_id" not in frame or (history is not None and frame["item_id"].isna().all()):
            users = history if frame.empty and history is not None else frame
            return self.model.recommend(users, params["k"], history, *filters)
        if self.model.rating is None:
            raise RecsysError("This model was trained without ratings. Leave out item_id, and it gives lists.")
        if any(one is not None for one in filters):
            raise RecsysError("allow, deny and where shape lists, but rows with an item_id ask for ratings. Drop one.")
        return self.model.predict(self._with_items(frame), history)

    def _with_items(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(item_id=self.items.restore(frame["item_id"])) if "item_id" in frame else frame


def _unfolded(frame: pd.DataFrame) -> pd.DataFrame:
    """MLflow turns a dictionary of lists of strings into a single row of lists."""
    lists = [name for name in frame if isinstance(frame[name].iloc[0], list)] if len(frame) == 1 else []
    return frame.explode(lists, ignore_index=True).infer_objects() if lists else frame


def _history_rows(frame: pd.DataFrame) -> Array:
    if "history" not in frame:
        return np.zeros(len(frame), bool)
    marks = frame["history"].astype("str").str.lower().fillna("false").map(MARKS)
    if marks.isna().any():
        raise RecsysError("The history column marks rows as past events, so it must hold true, false or nothing.")
    return marks.to_numpy(bool)
