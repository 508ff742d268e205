"""Other libraries on a split: `python peers.py NAME FOLDER` writes NAME.csv there, and prints what the fit took.

It imports nothing of ours, so that a peer can run under another interpreter.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


def fit_surprise(train: pd.DataFrame, name: str) -> Callable[[], Any]:
    """Loads the ratings, and gives the call that fits."""
    import surprise

    scale = surprise.Reader(rating_scale=(train["rating"].min(), train["rating"].max()))
    ratings = surprise.Dataset.load_from_df(train[["user_id", "item_id", "rating"]], scale).build_full_trainset()
    similarity = {"name": "pearson_baseline", "user_based": False}
    model = (
        surprise.SVD(random_state=0) if name == "svd" else surprise.KNNBaseline(sim_options=similarity, verbose=False)
    )
    return lambda: model.fit(ratings)


def fit_myfm(train: pd.DataFrame, pairs: pd.DataFrame) -> Callable[[], Callable[[], Any]]:
    """Bayesian timeSVD++ flipped, the best model of Rendle, Zhang and Koren (2019), with 512 sweeps."""
    from myfm import MyFMRegressor, RelationBlock

    both, n = pd.concat([train, pairs]), len(train)
    user, item, day = (pd.factorize(key)[0] for key in (both["user_id"], both["item_id"], both["timestamp"] // 86_400))
    seen = sparse.csr_matrix((np.ones(n), (user[:n], item[:n])), (user.max() + 1, item.max() + 1))
    days = sparse.csr_matrix((np.ones(len(day)), (np.arange(len(day)), day)))
    sides = []
    for codes, touched in ((user, seen), (item, seen.T.tocsr())):
        damped = touched.multiply(np.diff(touched.indptr).clip(min=1)[:, None] ** -0.5)
        sides.append((codes, sparse.hstack([sparse.eye(touched.shape[0]), damped]).tocsr()))
    model = MyFMRegressor(rank=32 if n > 200_000 else 10)
    groups = [days.shape[1], *seen.shape, *seen.shape[::-1]]

    def fit() -> Callable[[], Any]:
        known, asked = ([RelationBlock(codes[rows], x) for codes, x in sides] for rows in (np.s_[:n], np.s_[n:]))
        model.fit(days[:n], train["rating"].to_numpy(float), X_rel=known, n_iter=512, group_shapes=groups)
        return lambda: model.predict(days[n:], asked).clip(train["rating"].min(), train["rating"].max())

    return fit


def fit_implicit(train: pd.DataFrame, **settings: Any) -> tuple[Any, sparse.csr_matrix, pd.Index, pd.Index]:
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    (user, users), (item, items) = pd.factorize(train["user_id"]), pd.factorize(train["item_id"])
    seen = sparse.csr_matrix((np.ones(len(train), np.float32), (user, item))).sign()
    with threadpool_limits(1, "blas"):  # as implicit advises
        model = AlternatingLeastSquares(random_state=0, **settings)
        model.fit(seen, show_progress=False)
    return model, seen, users, items


def timed(fit: Callable[[], Any]) -> Any:
    wall, cpu = time.perf_counter(), time.process_time()
    fitted = fit()
    print("\n" + json.dumps({"fit_wall": time.perf_counter() - wall, "fit_cpu": time.process_time() - cpu}), flush=True)
    return fitted


def answer(name: str, train: pd.DataFrame, pairs: pd.DataFrame, asked: pd.Series) -> pd.DataFrame:
    if name == "myfm":
        return pairs.assign(prediction=timed(fit_myfm(train, pairs))())
    if name == "implicit":
        model, seen, users, items = timed(lambda: fit_implicit(train, factors=32, regularization=30))
        rows = users.get_indexer(asked)
        listed, scores = model.recommend(rows, seen[rows], N=10)
        return pd.DataFrame({"user_id": asked.repeat(10), "item_id": items[listed.ravel()], "score": scores.ravel()})
    model = timed(fit_surprise(train, name.removeprefix("surprise-")))
    return pairs.assign(prediction=[model.predict(*pair).est for pair in pairs[["user_id", "item_id"]].to_numpy()])


if __name__ == "__main__":
    peer, folder = sys.argv[1], Path(sys.argv[2])
    events, questions, audience = (
        pd.read_csv(folder / f"{part}.csv", dtype={"user_id": "category", "item_id": "category"})
        for part in ("train", "pairs", "users")
    )
    answer(peer, events, questions, audience["user_id"]).to_csv(folder / f"{peer}.csv", index=False)
