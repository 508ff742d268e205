"""The report of a retrain: one page that needs no script and no network."""

from html import escape

from recsys.report.retrain import Retrain


def render(retrain: Retrain) -> str:
    evidence = "".join(f"<li>{escape(line)}</li>" for line in retrain.verdict.evidence)
    return f"<!doctype html><meta charset=utf-8><h1>{escape(retrain.verdict.headline)}</h1><ul>{evidence}</ul>"
