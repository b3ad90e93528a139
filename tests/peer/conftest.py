"""Both plugins at once on one simulated node, each with a kubelet stand-in of its own."""
import contextlib
import os

import pytest

from harness.kubelet import Kubelet
from harness.node import per_gpu

from .device_nodes import make_device_nodes
from .nvidia import NvidiaPlugin, deselect_without_nvidia_plugin
from .side import Side

OPTIONAL_NODES = [
    "nvidia-caps-imex-channels/channel0", "gdrdrv", "nvidia-fs0", "nvidia-fs1",
    "infiniband/uverbs0", "infiniband/rdma_cm"]


def pytest_collection_modifyitems(config, items):
    deselect_without_nvidia_plugin(config, items)


@pytest.fixture(autouse=True)
def require_root():
    if os.geteuid() != 0:
        pytest.skip("NVIDIA's plugin needs a mount namespace and device nodes, hence root")


@pytest.fixture
def node(make_node):
    """No GPU's minor number is its index, so that one cannot pass for the other."""
    node = make_node("v100x4", per_gpu("minor", [2, 0, 3, 1]))
    make_device_nodes(node, *OPTIONAL_NODES)
    return node


@pytest.fixture
def mig_node(make_node):
    """mig_node(PROFILES, PROFILES): two A100s with these instances; None leaves MIG off."""
    def make(*layouts):
        node = make_node("a100x2", per_gpu("minor", [1, 0]))
        for index, profiles in enumerate(layouts):
            if profiles:
                node.partition(index, *profiles)
        make_device_nodes(node)
        return node

    return make


@pytest.fixture
def start_nvidia_plugin(workdir):
    with contextlib.ExitStack() as cleanup:
        def start(node, **options):
            kubelet = cleanup.enter_context(Kubelet(workdir / "nvidia/device-plugins"))
            plugin = NvidiaPlugin(node, kubelet.directory, workdir / "nvidia/cdi", **options)
            return Side(cleanup.enter_context(plugin), kubelet)

        yield start


@pytest.fixture
def start_both(start_nvidia_plugin, kubelet, start_agent, config):
    """start_both(NODE, file=, env=, **flags): NVIDIA's Side and ours, with the same settings."""
    def start(node, file=None, **options):
        if file:
            options["config_file"] = config(file)
        return start_nvidia_plugin(node, **options), Side(start_agent(node, **options), kubelet)

    return start
