"""One cluster serves the whole tier, since starting it takes longer than most tests."""
import tempfile
from pathlib import Path

import pytest

from harness.cluster import Cluster, why_no_cluster


@pytest.fixture(scope="session")
def shared_cluster():
    if reason := why_no_cluster():
        pytest.skip(reason)
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="gw-kube-")))
    try:
        cluster.sandbox("up")
        yield cluster
    finally:
        cluster.sandbox("down")


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    print(shared_cluster.kubectl("get", "events"))  # pytest shows this only if the test fails.
    shared_cluster.delete_pods()


@pytest.fixture
def start_node_agent(cluster, start_agent):
    """As start_agent, but on the cluster's node, where the kubelet is at its standard path."""
    return lambda node, **options: start_agent(
        node, launcher=cluster.launcher, kubelet_dir=None, poll_interval="500ms", **options)
