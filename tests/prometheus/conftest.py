import contextlib
import shutil

import pytest

from .server import Prometheus


@pytest.fixture(autouse=True)
def prometheus_is_installed():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        pytest.skip("needs prometheus and promtool")


@pytest.fixture
def scrape(workdir):
    """scrape(AGENT): a Prometheus that has scraped it."""
    with contextlib.ExitStack() as cleanup:
        def start(agent):
            prometheus = cleanup.enter_context(Prometheus(workdir / "prometheus", agent))
            prometheus.wait_until_scraping()
            return prometheus

        yield start
