"""Leaving GPUs out, naming resources by model, and sharing some GPUs but not others."""
import pytest

from harness import cdi
from harness.config import GPU, replicas_of, sharing
from harness.kubelet import refusal
from harness.node import per_gpu

V100, T4, SHARED = "nvidia.com/v100", "nvidia.com/t4", "nvidia.com/gpu.shared"


@pytest.fixture
def node(make_node):
    return make_node(edit=per_gpu("name", 2 * ["Tesla V100-PCIE-16GB"] + 2 * ["Tesla T4"]))


def naming(*rules):
    return {"resources": {"gpus": [{"pattern": pattern, "name": name} for pattern, name in rules]}}


def share_some(devices):
    return sharing({"name": GPU, "rename": SHARED, "devices": devices, "replicas": 4})


@pytest.mark.parametrize("selector, left", [
    pytest.param(lambda node: node.uuids[1], [0, 2, 3], id="uuid"),
    pytest.param(lambda node: "1,3", [0, 2], id="indexes"),
    pytest.param(lambda node: node.bus_ids[2], [0, 1, 3], id="bus-address"),
    pytest.param(lambda node: "0000" + node.bus_ids[2].upper(), [0, 1, 3], id="nvmls-bus-address"),
    pytest.param(lambda node: "*t4", [0, 1], id="name"),
])
def test_excluded_gpu_is_not_offered(node, serve, selector, left):
    agent, plugin = serve(node, exclude_gpus=selector(node))
    assert set(plugin.lists[0]) == {node.uuids[index] for index in left}
    assert [gpu["index"] for gpu in agent.status()["gpus"] if not gpu["excluded"]] == left
    assert "excluded" in agent.do("status") and not agent.reasons()


def test_excluded_gpu_cannot_be_had_and_the_others_keep_their_indexes(node, serve, config):
    agent, plugin = serve(
        node, config_file=config({"gpuwarden": {"excludeGpus": [0]}}), device_id_strategy="index",
        device_list_strategy="cdi-cri")
    assert "unknown device" in refusal(plugin.allocate, node.uuids[:1])[1]
    assert cdi.names(plugin.allocate(node.uuids[1:2])) == [cdi.gpu(1)]
    assert cdi.gpu(0) in cdi.defined(agent.cdi_dir)  # For a container that has it already.


@pytest.mark.parametrize("fault", ["ecc", "lose", "hide"])
def test_excluded_gpu_raises_no_alarm(node, serve, fault):
    agent, plugin = serve(node, exclude_gpus=node.uuids[1])
    node.sim(fault, 1)
    agent.wait_for_kernel_log()
    agent.wait_for_polls(10, uuids=list(plugin.devices))
    assert not agent.metrics().samples("finding") and not agent.metrics().value(
        "gpu_fenced", uuid=node.uuids[1])
    assert not agent.logged("finding raised") and not agent.logged("GPU fenced")
    assert len(plugin.lists) == 1 and agent.cli("status").returncode == 0


def test_excluded_gpu_is_not_called_missing_after_a_reboot(node, serve, restart):
    agent, before = serve(node, exclude_gpus=node.uuids[1])
    after = restart(agent, ["set", 1, "on_bus=false"], ["reboot"])
    agent.wait_for_polls(uuids=list(before.devices))
    assert after.devices == before.devices and "GpuMissing" not in agent.log


def test_display_adapter_of_a_dgx_station_is_not_offered(make_node, serve):
    node = make_node(edit=per_gpu("name", ["NVIDIA DGX Display"]))
    _, plugin = serve(node)
    assert set(plugin.devices) == set(node.uuids[1:])


@pytest.mark.parametrize("rules, first, second", [
    pytest.param([("*V100*", V100), ("Tesla T4", T4)], V100, T4, id="by-model"),
    pytest.param([("*t4", "t4")], GPU, T4, id="the-rest-keep-their-name"),
    pytest.param([("*T4", T4), ("*", V100)], V100, T4, id="first-match-wins"),
])
def test_resources_are_named_by_model(node, start_agent, kubelet, config, rules, first, second):
    agent = start_agent(node, config_file=config(naming(*rules)))
    plugins = kubelet.wait_for_offer({first: node.uuids[:2], second: node.uuids[2:]})
    assert plugins[second].prefer(2) == sorted(node.uuids[2:])
    node.sim("xid", 3, 79)
    plugins[second].wait_for_fenced(node.uuids[3])
    agent.wait_for_metric("devices", 1, resource=second, health="unhealthy")
    assert len(plugins[first].lists) == 1


@pytest.mark.parametrize("devices", [
    pytest.param(lambda node: ["0"], id="quoted-index"),
    pytest.param(lambda node: [0], id="index"),
    pytest.param(lambda node: node.uuids[:1], id="uuid"),
    pytest.param(lambda node: node.bus_ids[:1], id="bus-address"),
    pytest.param(lambda node: 1, id="count"),
])
def test_one_gpu_is_shared_and_the_others_stay_whole(node, start_agent, kubelet, config, devices):
    agent = start_agent(node, config_file=config(share_some(devices(node))))
    kubelet.wait_for_offer({SHARED: replicas_of(node.uuids[:1], 4), GPU: node.uuids[1:]})
    assert not agent.reasons()


def test_model_is_shared_under_its_own_name(node, start_agent, kubelet, config):
    rules = sharing({"name": T4, "replicas": 2}, failRequestsGreaterThanOne=True)
    start_agent(node, config_file=config({**naming(("*T4", T4)), **rules}))
    plugins = kubelet.wait_for_offer({GPU: node.uuids[:2], T4: replicas_of(node.uuids[2:], 2)})
    assert plugins[GPU].visible_devices(node.uuids[:2]) == ",".join(node.uuids[:2])


@pytest.mark.parametrize("content, culprit", [
    pytest.param({"gpuwarden": {"excludeGpus": ["GPU-0badc0de"]}}, "GPU-0badc0de", id="exclusion"),
    pytest.param(naming(("V100", V100)), "V100", id="pattern"),
    pytest.param(share_some(["17"]), "17", id="devices"),
    pytest.param(sharing({"name": "nvidia.com/a100", "replicas": 2}), "a100", id="resource"),
])
def test_selector_that_matches_nothing_is_reported(node, serve, config, content, culprit):
    agent, plugin = serve(node, config_file=config(content))
    assert culprit in agent.finding("ConfigMismatch")["evidence"]
    assert (plugin.resource, set(plugin.devices)) == (GPU, set(node.uuids))
