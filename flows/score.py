"""The score flow: a list for every user, from the champion."""

import logging
import shutil
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

import pandas as pd
from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from recsys.config import Config, Resources
from recsys.data.io.write import write_table
from recsys.erasure.forget import finish_erasure_afterwards
from recsys.errors import RecsysError
from recsys.flows.supervision import alert_crash, run_name, supervised
from recsys.flows.tasks import RETRIES, dask_workers
from recsys.scoring import Scorer
from recsys.system.secrets import redact
from recsys.tracking.packaging import unpack
from recsys.training.store import Store, entry_key
from recsys.training.workspace import mirror, workspace

log = logging.getLogger(__name__)

USERS_PER_SHARD = 20_000
SHARD_FILE = "lists.parquet"


@flow(persist_result=False, flow_run_name=run_name, on_crashed=[alert_crash])
def score(
    config: str | None = None,
    model: str | None = None,
    version: str = "champion",
    out: str | None = None,
    scheduled: bool = False,
) -> int:
    """Write the lists that [scoring] in the config describes, and return their number of rows.

    Args:
        config: The config's path. The default is ./recsys.toml.
        model: The name in the registry, in place of the config's.
        version: A number or an alias.
        out: A .csv or .parquet file, in place of `scoring.out`.
        scheduled: Set by the schedule, which refuses a champion that learned from the sample.
    """
    with supervised(config):
        settings = Config.load(config, model=model, scoring={"out": out})
        destination = settings.scoring.out
        if not destination:
            raise RecsysError("The lists have nowhere to go. Set `out` under [scoring] in the config.")
        rows, uri = write_lists(settings, config, version, destination, scheduled)
        message = f"Wrote {rows:,} rows from {uri} to {redact(destination)}."
        log.info("%s", message)
        create_markdown_artifact(message, key="lists")
        return rows


@task(name="write lists", cache_policy=NO_CACHE, persist_result=False, **RETRIES)
def write_lists(settings: Config, config: str | None, version: str, out: str, scheduled: bool) -> tuple[int, str]:
    """Write the lists, and return their rows' count and the version's URI. A retry replaces the file whole."""
    scorer = Scorer(settings, version)
    if scheduled and not scorer.version.lineage().source:
        raise RecsysError("The champion learned from the sample, which is never scheduled. Run `recsys retrain`.")
    scorer.require_not_read(out, config)
    users = scorer.user_ids(settings.scoring.users)
    lists = recommend_on_dask(scorer, users, dask) if (dask := settings.resources.dask) else scorer.recommend(users)
    return write_table(lists, out, scorer.version.uri), scorer.version.uri


def recommend_on_dask(scorer: Scorer, users: pd.Series, address: str) -> Iterator[pd.DataFrame]:
    """Score shards of the users on Dask's workers. The model and the lists travel through the store."""
    resources = scorer.config.resources
    with finish_erasure_afterwards(scorer.config), workspace(resources) as (store, _), dask_workers(address) as workers:
        model = entry_key(scorer.version.source, len(scorer.model.users))  # `forget` rewrites a version in place
        if not store.find(model):
            with store.writing(model) as folder:
                shutil.copytree(scorer.version.folder(), folder, dirs_exist_ok=True)
        job = {"store": store, "resources": resources, "model": model, "options": scorer.list_options()}
        starts = range(0, max(len(users), 1), USERS_PER_SHARD)
        shards = [workers.submit(score_shard, job | {"users": users.iloc[n : n + USERS_PER_SHARD]}) for n in starts]
        for shard in shards:
            yield pd.read_parquet(store.open(shard.result()) / SHARD_FILE)


@task(name="score shard", cache_policy=NO_CACHE, persist_result=False)
def score_shard(store: Store, resources: Resources, model: str, users: pd.Series, options: dict[str, Any]) -> str:
    """Make these users' lists with the store's entry `model`, and return the key of the entry that holds them."""
    key = entry_key(model, uuid4().hex)
    with mirror(store, resources), store.writing(key) as folder:
        unpack(store.open(model)).recommend(users, **options).to_parquet(folder / SHARD_FILE)
    return key
