"""How much worse a challenger may be, and still replace the champion."""

from pydantic import Field

from recsys.settings import Settings


class GateSettings(Settings):
    rmse_margin: float = Field(0.005, ge=0)
    """By what share a challenger's RMSE may exceed the champion's."""

    ndcg_margin: float = Field(0.02, ge=0, le=1)
    """By what share a challenger's NDCG may fall short of the champion's."""

    baseline_rmse_margin: float = Field(0.02, ge=0)
    """By what share its RMSE may exceed that of plain user and item biases."""

    trending_ndcg_margin: float = Field(0.15, ge=0, le=1)
    """By what share its NDCG may fall short of that of a list of what is trending."""

    confidence: float = Field(0.95, gt=0.5, lt=1)
    """How sure a paired bootstrap over users must be that a margin is exceeded, for the gate to refuse."""
