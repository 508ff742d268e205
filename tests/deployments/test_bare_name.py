import os
import sys
from unittest.mock import patch

import pytest

from recsys.deployments.bare_name import setup_environment


def completed(command, home, **variables):
    (home / "prefect").mkdir()
    (home / "prefect" / "api-url").write_text("local")
    environment = patch.dict(os.environ, {"RECSYS_HOME": str(home), **variables}, clear=True)
    with environment, patch.object(sys, "argv", command.split()):
        setup_environment(ctx=None)
        return " ".join(sys.argv), os.environ.get("PREFECT_API_URL")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("prefect deployment run retrain --watch", "prefect deployment run retrain/retrain --watch"),
        ("prefect deployment run score", "prefect deployment run score/score"),
        ("prefect deployment run retrain/shop", "prefect deployment run retrain/shop"),
        ("prefect deployment run", "prefect deployment run"),
    ],
)
def test_only_our_bare_names_are_completed(tmp_path, typed, meant):
    assert completed(typed, tmp_path) == (meant, "local")


def test_an_exported_address_wins(tmp_path):
    assert completed("prefect flow-run ls", tmp_path, PREFECT_API_URL="shared")[1] == "shared"


def test_other_programs_that_import_prefect_are_left_alone(tmp_path):
    assert completed("script.py deployment run retrain", tmp_path) == ("script.py deployment run retrain", None)
