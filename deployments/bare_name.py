"""A Prefect plugin that makes `prefect deployment run retrain` work beside `recsys up`, with nothing exported.

Prefect's command line demands FLOW/DEPLOYMENT and offers no hook for names, so the start-up hook completes it.
"""

import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

from prefect.plugins import HookContext, register_hook

from recsys.deployments.services import address_file
from recsys.system.home import bypass_proxy


@register_hook
def setup_environment(*, ctx: HookContext) -> None:
    """Point the `prefect` command at the server of `recsys up`, and complete the names `retrain` and `score`."""
    if Path(sys.argv[0]).stem != "prefect":
        return
    if address_file().exists():
        bypass_proxy(urlsplit(address_file().read_text()).hostname or "")
        os.environ.setdefault("PREFECT_API_URL", address_file().read_text())
    if sys.argv[1:3] == ["deployment", "run"] and sys.argv[3:4] in (["retrain"], ["score"]):
        sys.argv[3] = f"{sys.argv[3]}/{sys.argv[3]}"
