import os
from unittest.mock import patch
from urllib.request import proxy_bypass_environment

import pytest

from recsys.system.home import bypass_proxy


@pytest.mark.parametrize("proxy", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("exemptions", ["NO_PROXY", "no_proxy"])
def test_our_servers_join_the_hosts_that_skip_the_proxy(proxy, exemptions):
    with patch.dict(os.environ, {proxy: "http://proxy.example", exemptions: "wiki.example"}, clear=True):
        bypass_proxy("shop.example")
        hosts = ["127.0.0.1:4200", "localhost", "shop.example", "wiki.example", "other.example"]
        assert [bool(proxy_bypass_environment(host)) for host in hosts] == [True, True, True, True, False]


@pytest.mark.parametrize("environment", [{}, {"HTTP_PROXY": "http://proxy.example", "NO_PROXY": "*"}])
def test_nothing_changes_where_no_proxy_is_used(environment):
    with patch.dict(os.environ, environment, clear=True):
        bypass_proxy()
        assert dict(os.environ) == environment
