"""A request to forget users: whom it names, and what is left for the person who made it to do."""

import os
from pathlib import Path

import pandas as pd
import pyarrow as pa

from recsys.config import Config
from recsys.data.questions import read_ids
from recsys.data.secrets import redact
from recsys.data.settings import InputSettings, Layout
from recsys.data.sources import read_table
from recsys.data.table import Request
from recsys.errors import RecsysError
from recsys.home import home, tracking_uri
from recsys.ids import as_ids
from recsys.tracking.embedded import is_embedded


def requested_ids(named: list[str], table: str | None, settings: InputSettings) -> pa.Array:
    """The distinct ids that were typed or are in a table, normalised as the reader normalises those of events.

    Raises:
        RecsysError: If the table cannot be read, or has no column of users.
    """
    listed = _ids_in(table, settings) if table else []
    return as_ids(pd.Series([*named, *listed], dtype="str")).drop_null().unique()


def _ids_in(source: str, settings: InputSettings) -> list[str]:
    """An erasure cannot be undone, so a line such as `12|345` is not guessed to be the user 12 and something else."""
    table = read_table(source, Request(Layout(encoding=settings.encoding), every_column=True))
    if not table.headed and len(table.names) > 1:
        raise RecsysError(
            f"{table.name} has no header, and its lines may be one id each or several fields. Nobody was forgotten. "
            "Add a first line that names the columns, with user_id among them, or user_id alone."
        )
    return read_ids(source, settings, need="user_id")["user_id"].tolist()


def beyond_reach(ids: list[str], config: Config) -> list[str]:
    """Phrases for the places that may still hold the users, and that no erasure can change."""
    sources = " and ".join(redact(source) for source in (config.data, config.user_features) if source)
    lists = f" ({redact(config.scoring.out)})" if config.scoring.out else ""
    places = [
        f"the source data{f' ({sources})' if sources else ''}: delete the users there too",
        f"exports, and lists or predictions that were written{lists}: delete them, or write them again",
        "backups and copies of this home: after restoring one, run `recsys forget --again`",
        "a running HTTP server, which keeps the model that it loaded: restart it",
        "what the models have learned from all users together, such as items' vectors and popularity: the next "
        "retrain learns without these users, and older versions keep it until they are deleted",
    ]
    if set(ids) & set(requested_ids(config.input.exclude_users, None, config.input).to_pylist()):
        places.append("`exclude_users` in the config, from which you can now remove them")
    if not is_embedded():
        places.append(
            f"at {redact(tracking_uri())}: models that were not trained from this home (name one with --model), the "
            "store's own history of rows and files, and the copies that other machines have cached"
        )
    if server := os.environ.get("PREFECT_API_URL"):
        places.append(f"logs and failure messages at {redact(server)}, unless this home's `recsys up` runs that server")
    elif not Path(elsewhere := os.environ.get("PREFECT_HOME", home())).expanduser().resolve().is_relative_to(home()):
        places.append(f"Prefect's logs and failure messages in {elsewhere}")
    if config.resources.dask:
        places.append("the copies of folds and fits that Dask's workers keep in their own homes")
    return places
