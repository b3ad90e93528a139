"""What Allocate gives a container, under each strategy."""
import re

import pytest

from harness import cdi
from harness.config import time_slicing
from harness.kubelet import device_nodes, environment, mounts, refusal
from harness.node import CONTROL_NODES, per_gpu

LIST_DIR = "/var/run/nvidia-container-devices"
IMEX_CHANNEL = "/dev/nvidia-caps-imex-channels/channel0"
STRATEGIES = ["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"]


@pytest.fixture(params=["uuid", "index"])
def granted(request, node, serve):
    """granted(STRATEGY): the agent, its reply for GPUs 2 and 0, and the names it must use."""
    def allocate(strategy, **flags):
        agent, plugin = serve(
            node, device_list_strategy=strategy, device_id_strategy=request.param, **flags)
        assert set(plugin.devices) == set(node.uuids)
        uuids = [node.uuids[2], node.uuids[0]]
        return agent, plugin.allocate(uuids), uuids if request.param == "uuid" else ["2", "0"]

    return allocate


def parts(grant):
    return {field.name for field, _ in grant.ListFields()}


def test_envvar_names_the_gpus_in_a_variable(granted):
    agent, grant, names = granted("envvar")
    assert environment(grant) == {"NVIDIA_VISIBLE_DEVICES": ",".join(names)}
    assert parts(grant) == {"envs"} and not cdi.defined(agent.cdi_dir)


def test_volume_mounts_names_the_gpus_in_mounts_alone(granted):
    _, grant, names = granted("volume-mounts")
    assert environment(grant) == {"NVIDIA_VISIBLE_DEVICES": LIST_DIR}
    assert mounts(grant) == {f"{LIST_DIR}/{name}": ("/dev/null", False) for name in names}
    assert parts(grant) == {"envs", "mounts"}


def test_cdi_cri_names_devices_that_are_on_disk_and_nothing_else(granted):
    agent, grant, names = granted("cdi-cri", pass_device_specs=True)
    assert cdi.names(grant) == [cdi.gpu(name) for name in names]
    assert set(cdi.names(grant)) <= set(cdi.defined(agent.cdi_dir))
    assert parts(grant) == {"cdi_devices"}


def test_cdi_annotations_names_them_in_one_annotation(granted):
    agent, grant, names = granted("cdi-annotations")
    (annotation,) = grant.annotations
    assert re.fullmatch(r"cdi\.k8s\.io/nvidia-device-plugin_[0-9a-f-]{36}", annotation.key)
    assert annotation.value.split(",") == [cdi.gpu(name) for name in names]
    assert set(annotation.value.split(",")) <= set(cdi.defined(agent.cdi_dir))
    assert parts(grant) == {"annotations"}


def test_strategies_add_up_and_mounts_win_the_variable(granted):
    _, grant, _ = granted(",".join(STRATEGIES), pass_device_specs=True)
    assert parts(grant) == {"envs", "mounts", "devices", "annotations", "cdi_devices"}
    assert environment(grant) == {"NVIDIA_VISIBLE_DEVICES": LIST_DIR}


def test_annotations_take_the_prefix_and_never_share_a_key(node, serve):
    _, plugin = serve(
        node, device_list_strategy="cdi-annotations", cdi_annotation_prefix="nvidia.cdi.k8s.io/")
    keys = {plugin.allocate([uuid]).annotations[0].key for uuid in node.uuids}
    assert len(keys) == 4 and all(key.startswith("nvidia.cdi.k8s.io/nvidia-") for key in keys)


def test_index_follows_the_drivers_order(node, serve):
    node.sim("reorder", "3,2,1,0")
    _, plugin = serve(node, device_id_strategy="index")
    assert plugin.visible_devices(node.uuids[:1]) == "3"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_unknown_device_is_named_and_the_agent_lives(node, serve, config, strategy):
    _, plugin = serve(node, device_list_strategy=strategy, config_file=config(time_slicing(2)))
    uuid = node.uuids[0]
    for unknown in "nope", uuid, f"{uuid}::2", f"{uuid}::-1", f"{uuid}::01", f"{uuid}::":
        assert refusal(plugin.allocate, [unknown])[1].endswith(f"unknown device: {unknown}")
    assert parts(plugin.allocate([f"{uuid}::1"]))


@pytest.mark.parametrize("flags, prefix", [
    pytest.param({}, "", id="default"),
    pytest.param({"driver_root": "/run/nvidia/driver/"}, "/run/nvidia/driver", id="driver-root"),
    pytest.param({"driver_root": "/run/nvidia/driver", "dev_root": "/"}, "", id="dev-root"),
])
def test_device_specs_are_the_gpus_and_the_control_nodes_under_the_root(node, serve, flags, prefix):
    _, plugin = serve(node, pass_device_specs=True, **flags)
    grant = plugin.allocate(node.uuids[1:3])
    paths = CONTROL_NODES | {"/dev/nvidia1", "/dev/nvidia2"}
    assert device_nodes(grant) == {path: prefix + path for path in paths}
    assert {device.permissions for device in grant.devices} == {"rw"}
    assert environment(grant) == {"NVIDIA_VISIBLE_DEVICES": ",".join(node.uuids[1:3])}


def test_device_specs_list_the_optional_nodes_that_exist_now(node, serve):
    for path in CONTROL_NODES - {"/dev/nvidiactl"}:
        node.remove_file(path)
    _, plugin = serve(node, pass_device_specs=True)
    assert set(device_nodes(plugin.allocate(node.uuids[:1]))) == {"/dev/nvidiactl", "/dev/nvidia0"}
    node.add_file("/dev/nvidia-uvm")
    assert set(device_nodes(plugin.allocate(node.uuids[:1]))) == {
        "/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-uvm"}


def test_device_specs_and_cdi_follow_the_minor_number_not_the_index(make_node, serve):
    node = make_node(edit=per_gpu("minor", [2, 3, 0, 1]))
    agent, plugin = serve(
        node, device_list_strategy="envvar,cdi-cri", device_id_strategy="index",
        pass_device_specs=True)
    grant = plugin.allocate(node.uuids[:1])
    assert cdi.names(grant) == [cdi.gpu(0)]
    assert set(device_nodes(grant)) - CONTROL_NODES == {"/dev/nvidia2"}
    assert set(cdi.device_nodes(agent.cdi_dir, cdi.gpu(0))) - CONTROL_NODES == {"/dev/nvidia2"}


def test_device_specs_under_wsl_are_the_one_node_it_has(make_node, serve):
    node = make_node("wsl2")
    _, plugin = serve(node, pass_device_specs=True)
    assert set(device_nodes(plugin.allocate(node.uuids))) == {"/dev/dxg"}


def test_cdi_under_wsl_is_refused_and_invents_no_device_node(make_node, start_agent, kubelet):
    agent = start_agent(make_node("wsl2"), device_list_strategy="cdi-cri")
    assert "envvar" in agent.finding("CannotOffer")["evidence"]
    assert not kubelet.plugins and not cdi.defined(agent.cdi_dir)


@pytest.mark.parametrize("feature, path", [
    ("gdrcopy", "/dev/gdrdrv"), ("gds", "/dev/nvidia-fs0"), ("mofed", "/dev/infiniband/uverbs0")])
def test_feature_sets_its_variable_and_adds_its_cdi_device(node, serve, feature, path):
    node.add_file(path)
    agent, plugin = serve(node, device_list_strategy="cdi-cri", **{f"{feature}_enabled": True})
    grant, name = plugin.allocate(node.uuids[:1]), f"{cdi.VENDOR}/{feature}=all"
    assert environment(grant) == {f"NVIDIA_{feature.upper()}": "enabled"}
    assert cdi.names(grant) == [cdi.gpu(node.uuids[0]), name]
    assert cdi.device_nodes(agent.cdi_dir, name)[path] == path


def test_feature_without_its_device_nodes_adds_no_cdi_name(node, serve):
    node.remove_file("/dev/gdrdrv")
    _, plugin = serve(node, device_list_strategy="cdi-cri", gdrcopy_enabled=True)
    assert cdi.names(plugin.allocate(node.uuids[:1])) == [cdi.gpu(node.uuids[0])]


def test_imex_channel_is_handed_over_by_every_strategy(node, serve):
    node.add_file(IMEX_CHANNEL)
    agent, plugin = serve(
        node, device_list_strategy=",".join(STRATEGIES), pass_device_specs=True, imex_channel_ids=0)
    grant, name = plugin.allocate(node.uuids[:1]), f"{cdi.VENDOR}/imex-channel=0"
    assert environment(grant)["NVIDIA_IMEX_CHANNELS"] == "0"
    assert mounts(grant)[f"{LIST_DIR}/imex/0"] == ("/dev/null", False)
    assert IMEX_CHANNEL in device_nodes(grant)
    assert name in cdi.names(grant) and name in grant.annotations[0].value.split(",")
    assert set(cdi.device_nodes(agent.cdi_dir, name)) == {IMEX_CHANNEL}


def test_missing_imex_channel_is_skipped(node, serve):
    node.remove_file(IMEX_CHANNEL)
    _, plugin = serve(node, imex_channel_ids=0, pass_device_specs=True)
    grant = plugin.allocate(node.uuids[:1])
    assert not environment(grant).get("NVIDIA_IMEX_CHANNELS")
    assert IMEX_CHANNEL not in device_nodes(grant)


def test_required_imex_channel_is_waited_for(node, start_agent, kubelet):
    node.remove_file(IMEX_CHANNEL)
    agent = start_agent(node, imex_channel_ids=0, imex_required=True)
    assert "IMEX" in agent.finding("CannotOffer")["evidence"]
    assert not agent.is_ready() and not kubelet.plugins
    node.add_file(IMEX_CHANNEL)
    grant = kubelet.wait_for_plugin().allocate(node.uuids[:1])
    assert environment(grant)["NVIDIA_IMEX_CHANNELS"] == "0"
    agent.wait_until_cleared("CannotOffer")
