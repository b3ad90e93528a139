"""Given the same node and settings, the two plugins give the same answers."""
import itertools

import pytest

from harness.config import GPU, time_slicing

from .device_nodes import make_device_nodes

LIST_STRATEGIES = [
    "envvar", "volume-mounts", "cdi-annotations", "cdi-cri", "envvar,volume-mounts",
    "envvar,cdi-cri", "cdi-annotations,cdi-cri"]
EXTRAS = {
    "imex_channel_ids": 0, "gdrcopy_enabled": True, "gds_enabled": True, "mofed_enabled": True}
EVERY_PATH = {"device_list_strategy": "envvar,cdi-cri", "pass_device_specs": True}
WITHOUT_CDI = {"device_list_strategy": "envvar"}
IN_FILE = {"flags": {
    "nvidiaDriverRoot": "/from/file", "gdsEnabled": True,
    "plugin": {
        "deviceIDStrategy": "index", "deviceListStrategy": ["volume-mounts"],
        "passDeviceSpecs": True}}}
IN_ENVIRONMENT = {
    "NVIDIA_DRIVER_ROOT": "/from/env", "GDS_ENABLED": "false", "DEVICE_ID_STRATEGY": "uuid",
    "DEVICE_LIST_STRATEGY": "envvar"}


def assert_same_answers(nvidia, ours, resources=(GPU,)):
    for resource in resources:
        assert ours.registration(resource) == nvidia.registration(resource)
        assert ours.devices(resource) == nvidia.devices(resource)
        ids = sorted(nvidia.devices(resource))
        for request in [*([name] for name in ids), ids[:2], ids[::-1], ["no-such-device"]]:
            assert ours.allocate(request, resource) == nvidia.allocate(request, resource), request
        forced = (len(ids[:2]), ids, ids[-2:], resource)
        assert ours.prefer(*forced) == nvidia.prefer(*forced)

    # We name each device by both UUID and index, so ours has more entries.
    theirs, mine = nvidia.cdi_nodes(), ours.cdi_nodes()
    assert {name: mine.get(name) for name in theirs} == theirs
    assert ours.cdi_files() == nvidia.cdi_files()

    for side in nvidia, ours:
        side.process.stop()
        assert {plugin.resource for plugin in side.kubelet.plugins} == set(resources)


@pytest.mark.parametrize("name", ["t4", "v100x8", "h100x8", "b200"])
def test_defaults(make_node, start_both, name):
    assert_same_answers(*start_both(make_node(name)))


@pytest.mark.parametrize("more", [{}, {"pass_device_specs": True, **EXTRAS}], ids=["bare", "full"])
@pytest.mark.parametrize("id_strategy", ["uuid", "index"])
@pytest.mark.parametrize("list_strategy", LIST_STRATEGIES)
def test_ways_to_hand_over_a_gpu(node, start_both, list_strategy, id_strategy, more):
    nvidia, ours = start_both(
        node, device_list_strategy=list_strategy, device_id_strategy=id_strategy, **more)
    assert_same_answers(nvidia, ours)
    assert bool(nvidia.cdi_nodes()) == ("cdi" in list_strategy)


@pytest.mark.parametrize("flags", [
    {"driver_root": "/run/nvidia/driver"},
    {"nvidia_driver_root": "/run/nvidia/driver", "nvidia_dev_root": "/", **WITHOUT_CDI},
    {"driver_root": "/opt/driver", "dev_root": "/opt/nodes", **WITHOUT_CDI},
    {"driver_root": "/run/nvidia/driver", **EXTRAS},
    {"device_list_strategy": "cdi-annotations", "cdi_annotation_prefix": "nvidia.cdi.k8s.io/"},
    *({name: value} for name, value in EXTRAS.items()),
], ids="+".join)
def test_roots_and_options(node, start_both, flags):
    assert_same_answers(*start_both(node, **{**EVERY_PATH, **flags}))


def test_options_whose_device_nodes_are_missing(make_node, start_both):
    node = make_node()
    (node.driver_root / "dev/nvidia-modeset").unlink()
    make_device_nodes(node)
    assert_same_answers(*start_both(node, **EVERY_PATH, **EXTRAS))


@pytest.mark.parametrize("settings", [
    pytest.param({"file": IN_FILE}, id="file"),
    pytest.param({"file": {"imex": {"channelIDs": [0], "required": True}}}, id="imex-in-file"),
    pytest.param({"env": {**IN_ENVIRONMENT, "PASS_DEVICE_SPECS": "T"}}, id="environment"),
    pytest.param({"file": IN_FILE, "env": IN_ENVIRONMENT}, id="environment-over-file"),
    pytest.param({"file": IN_FILE, "env": {"PASS_DEVICE_SPECS": ""}}, id="empty-over-file"),
    pytest.param(
        {"file": IN_FILE, "env": IN_ENVIRONMENT, "driver_root": "/from/flag",
         "device_id_strategy": "index", "device_list_strategy": "envvar,cdi-cri"},
        id="flag-over-both"),
])
def test_precedence(node, start_both, settings):
    assert_same_answers(*start_both(node, **settings))


@pytest.mark.parametrize("id_strategy", ["uuid", "index"])
@pytest.mark.parametrize("rename", [False, True], ids=["same-name", "renamed"])
@pytest.mark.parametrize("only_one", [False, True], ids=["many", "only-one"])
def test_time_slicing(node, start_both, id_strategy, rename, only_one):
    config = time_slicing(4, renameByDefault=rename, failRequestsGreaterThanOne=only_one)
    sides = start_both(node, config, device_id_strategy=id_strategy, **EVERY_PATH)
    assert_same_answers(*sides, [GPU + ".shared" * rename])


@pytest.mark.parametrize("policy, sizes", [("distributed", [1, 2]), ("packed", [1])])
def test_preferred_replicas(node, start_both, policy, sizes):
    nvidia, ours = start_both(node, time_slicing(4), shared_devices_allocation_policy=policy)
    # Each GPU has a different number in use, so that no answer is a matter of chance.
    for in_use in itertools.permutations(range(4)):
        free = [f"{uuid}::{n}" for uuid, used in zip(node.uuids, in_use) for n in range(used, 4)]
        for size in sizes:
            assert ours.prefer(size, free) == nvidia.prefer(size, free), (in_use, size)


def test_preferred_whole_gpus(node, start_both):
    nvidia, ours = start_both(node)
    for free in itertools.combinations(node.uuids, 3):
        assert ours.prefer(2, free) == nvidia.prefer(2, free)
    for uuid in node.uuids:
        assert ours.prefer(2, node.uuids, [uuid]) == nvidia.prefer(2, node.uuids, [uuid])


@pytest.mark.parametrize("id_strategy", ["uuid", "index"])
@pytest.mark.parametrize("strategy, layouts, names", [
    pytest.param("none", [["3g.20gb"], None], ["gpu"], id="none"),
    pytest.param("single", [None, None], ["gpu"], id="single-without-mig"),
    pytest.param("single", [["3g.20gb"] * 2] * 2, ["gpu"], id="single"),
    pytest.param(
        "mixed", [["3g.20gb", "2g.10gb", "1g.5gb", "1g.5gb+me"], None],
        ["gpu", "mig-3g.20gb", "mig-2g.10gb", "mig-1g.5gb", "mig-1g.5gb.me"], id="mixed"),
    pytest.param(
        "mixed", [["1g.5gb"] * 2, ["7g.40gb"]], ["mig-1g.5gb", "mig-7g.40gb"], id="mixed-all-mig"),
])
def test_mig(mig_node, start_both, strategy, layouts, names, id_strategy):
    sides = start_both(
        mig_node(*layouts), mig_strategy=strategy, device_id_strategy=id_strategy, **EVERY_PATH)
    assert_same_answers(*sides, [f"nvidia.com/{name}" for name in names])


def test_time_sliced_mig(mig_node, start_both):
    config = time_slicing(2, "mig-1g.5gb", renameByDefault=True)
    sides = start_both(mig_node(["1g.5gb"] * 2, None), config, mig_strategy="mixed", **EVERY_PATH)
    assert_same_answers(*sides, [GPU, "nvidia.com/mig-1g.5gb.shared"])
