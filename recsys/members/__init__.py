"""The methods, by name. Each is imported when first asked for, so that a model loads only what it holds."""

from importlib import import_module

from recsys.errors import RecsysError
from recsys.members.contract import Method

# The name is also that of the method's module.
METHODS = {
    "als": "Als",
    "baseline": "Baseline",
    "bayesnet": "BayesNet",
    "bpmf": "Bpmf",
    "classifier": "Classifier",
    "clusters": "Clusters",
    "content": "Content",
    "cooccurrence": "Cooccurrence",
    "ease": "Ease",
    "knn": "Knn",
    "neighbors": "Neighbors",
    "neural": "Neural",
    "popular": "Popular",
    "rbm": "Rbm",
    "sequence": "Sequence",
    "svd": "Svd",
    "svdpp": "SvdPlusPlus",
    "wals": "Wals",
}


def method_class(name: str) -> type[Method]:
    if name not in METHODS:
        raise RecsysError(f"There is no method called {name!r}. Choose from {', '.join(METHODS)}.")
    return getattr(import_module(f"{__name__}.{name}"), METHODS[name])


def methods_of(kind: type) -> list[str]:
    return [name for name in METHODS if issubclass(method_class(name), kind)]


def method_name(method: Method) -> str:
    return type(method).__module__.rpartition(".")[2]


def describe(method: Method) -> dict[str, object]:
    """As JSON, with every setting, so that a stored model does not depend on today's defaults."""
    return {"method": method_name(method), **method.model_dump(mode="json")}


def build(description: dict[str, object]) -> Method:
    """The inverse of `describe`; a setting that is left out takes its default."""
    settings = dict(description)
    return method_class(str(settings.pop("method"))).model_validate(settings)
