"""MIG devices: their resources and names, their health, and layouts that change."""
import pytest

from harness import cdi
from harness.config import GPU, replicas_of, time_slicing
from harness.kubelet import device_nodes, refusal
from harness.node import CONTROL_NODES

INSTANCE_XID = 95  # An uncontained memory error, which asks for a reset.


def mig(profile):
    return f"nvidia.com/mig-{profile}"


@pytest.fixture
def node(make_node):
    return make_node("a100x2")


@pytest.fixture
def serve_mixed(start_agent, kubelet):
    """serve_mixed(NODE, OFFER, **flags): an Agent, and the connections once they list OFFER."""
    def start(node, offer, **flags):
        agent = start_agent(node, mig_strategy="mixed", **flags)
        return agent, kubelet.wait_for_offer(offer)

    return start


def test_none_offers_whole_gpus_and_reports_one_in_mig_mode(node, serve):
    node.partition(0, "3g.20gb")
    agent, plugin = serve(node)
    assert (plugin.resource, set(plugin.devices)) == (GPU, set(node.uuids))
    assert "MIG" in agent.finding("ConfigMismatch")["evidence"]


def test_single_offers_instances_as_gpus(node, serve):
    uuids = node.partition(0, "3g.20gb", "3g.20gb") + node.partition(1, "3g.20gb")
    agent, plugin = serve(node, mig_strategy="single")
    assert (plugin.resource, set(plugin.devices)) == (GPU, set(uuids))
    assert plugin.visible_devices(uuids[1:]) == ",".join(uuids[1:])
    assert len(set(plugin.prefer(2))) == 2 and not agent.reasons()


def test_single_offers_whole_gpus_where_mig_is_off(node, serve):
    _, plugin = serve(node, mig_strategy="single")
    assert set(plugin.devices) == set(node.uuids)


def test_single_names_both_profiles_of_an_uneven_layout_and_waits(node, start_agent, kubelet):
    uuids = node.partition(0, "3g.20gb")
    node.partition(1, "2g.10gb")
    agent = start_agent(node, mig_strategy="single")
    evidence = agent.finding("CannotOffer")["evidence"]
    assert "3g.20gb" in evidence and "2g.10gb" in evidence
    assert not agent.is_ready() and not kubelet.plugins
    node.sim("mig", 1, "destroy", 0)
    kubelet.wait_for_offer({GPU: [*uuids, node.add_instance(1, "3g.20gb")]})
    agent.wait_for_reasons()


def test_mixed_gives_each_profile_a_resource_and_a_socket(node, serve_mixed, kubelet):
    large, *small = node.partition(0, "3g.20gb", "1g.5gb", "1g.5gb")
    offer = {GPU: node.uuids[1:], mig("3g.20gb"): [large], mig("1g.5gb"): small}
    agent, plugins = serve_mixed(node, offer)
    assert plugins[mig("1g.5gb")].socket.name == "nvidia-mig-1g.5gb.sock"
    assert large in refusal(plugins[mig("1g.5gb")].allocate, [large])[1]
    (numa,) = plugins[mig("3g.20gb")].devices[large].topology.nodes
    assert numa.id == int(node.numa_file(0).read_text())
    status = agent.gpu_status(node.uuids[0])
    assert status["mig_mode"] and {item["uuid"]: item["profile"] for item in status["mig"]} == {
        large: "3g.20gb", **dict.fromkeys(small, "1g.5gb")}
    kubelet.restart()
    kubelet.wait_for_offer(offer)
    agent.stop()
    assert list(kubelet.directory.iterdir()) == [kubelet.socket]


def test_gpu_in_mig_mode_with_no_instance_gives_nothing_and_is_reported(node, serve_mixed):
    node.partition(0)
    agent, plugins = serve_mixed(node, {GPU: node.uuids[1:]})
    assert "MIG" in agent.finding("ConfigMismatch")["evidence"]
    assert agent.is_ready() and not plugins[GPU].ever_fenced


def test_instances_are_found_beyond_an_empty_slot(node, serve):
    node.partition(0)
    uuids = [node.add_instance(0, "1g.5gb", "--slot", slot) for slot in (0, 2)]
    _, plugin = serve(node, mig_strategy="mixed", exclude_gpus=1)
    assert set(plugin.devices) == set(uuids)


def test_lists_and_specs_follow_a_new_layout_and_leave_the_rest_alone(node, serve_mixed, kubelet):
    busy, idle = node.partition(0, "4g.20gb", "2g.10gb")
    stays = {GPU: node.uuids[1:], mig("4g.20gb"): [busy]}
    agent, before = serve_mixed(
        node, {**stays, mig("2g.10gb"): [idle]}, device_list_strategy="cdi-cri")
    node.sim("mig", 0, "destroy", node.instances(0)[idle]["slot"])
    new = [node.add_instance(0, "1g.5gb") for _ in range(2)]
    after = kubelet.wait_for_offer({**stays, mig("2g.10gb"): [], mig("1g.5gb"): new})
    defined = set(cdi.defined(agent.cdi_dir))
    assert set(map(cdi.gpu, [busy, *new])) <= defined and cdi.gpu(idle) not in defined
    assert after[mig("4g.20gb")] is before[mig("4g.20gb")]
    assert len(after[mig("4g.20gb")].lists) == 1 and not after[mig("4g.20gb")].ever_fenced


def test_gpu_is_followed_into_mig_mode_and_out_again(node, serve_mixed, kubelet):
    serve_mixed(node, {GPU: node.uuids})
    whole = node.partition(0, "7g.40gb")
    kubelet.wait_for_offer({GPU: node.uuids[1:], mig("7g.40gb"): whole})
    node.sim("mig", 0, "destroy", 0)
    node.sim("mig", 0, "off")
    kubelet.wait_for_offer({GPU: node.uuids, mig("7g.40gb"): []})


@pytest.mark.parametrize("name, profiles, resources", [
    ("a100x2", ["3g.20gb"], ["3g.20gb"]),
    ("a100-80gb", ["7g.80gb"], ["7g.80gb"]),
    ("b200", ["1g.23gb"], ["1g.23gb"]),
    ("rtx-pro-6000", ["1g.24gb", "1g.24gb+me", "1g.24gb+gfx", "1g.24gb-me"],
     ["1g.24gb", "1g.24gb.me", "1g.24gb.gfx", "1g.24gb-me"]),
], ids=lambda value: value if isinstance(value, str) else "")
def test_resource_is_named_as_the_driver_names_the_profile(
        make_node, start_agent, kubelet, name, profiles, resources):
    node = make_node(name)
    uuids = node.partition(0, *profiles)
    start_agent(node, mig_strategy="mixed")
    for resource, uuid in zip(resources, uuids):
        assert set(kubelet.wait_for_plugin(resource=mig(resource)).devices) == {uuid}


def test_missing_monitor_permission_is_named_and_is_no_fault(node, start_agent, kubelet):
    node.partition(0, "3g.20gb")
    node.sim("set", 0, "mig_monitor=false")
    agent = start_agent(node, mig_strategy="mixed")
    finding = agent.finding("MigUnreadable", node.uuids[0])
    assert finding["severity"] == "warn" and "monitor" in str(finding).lower()
    plugin = kubelet.wait_for_plugin(resource=GPU)
    agent.wait_for_polls(10)
    assert set(plugin.devices) == {node.uuids[1]} and not plugin.ever_fenced
    assert agent.cli("status").returncode == 0


def test_container_gets_the_parents_node_and_its_own_capabilities_alone(node, serve_mixed):
    node.sim("set", 1, "minor=0")
    uuids = node.partition(1, "3g.20gb", "3g.20gb")
    agent, plugins = serve_mixed(
        node, {GPU: node.uuids[:1], mig("3g.20gb"): uuids}, device_id_strategy="index",
        device_list_strategy="envvar,cdi-cri", pass_device_specs=True)
    plugin, wanted = plugins[mig("3g.20gb")], node.mig_device_nodes(1, uuids[1]) | CONTROL_NODES
    grant = plugin.allocate(uuids[1:])
    assert plugin.visible_devices(uuids[1:]) == "1:1" and cdi.names(grant) == [cdi.gpu("1:1")]
    assert set(device_nodes(grant)) == wanted
    for name in "1:1", uuids[1]:
        assert set(cdi.device_nodes(agent.cdi_dir, cdi.gpu(name))) == wanted


def test_instances_can_be_time_sliced_and_renamed(node, serve_mixed, config):
    large, small = node.partition(0, "3g.20gb", "1g.5gb")
    file = config({
        **time_slicing(3, name="nvidia.com/small"),
        "resources": {"mig": [{"pattern": "1g.*", "name": "small"}]}})
    _, plugins = serve_mixed(node, {
        GPU: node.uuids[1:], mig("3g.20gb"): [large], "nvidia.com/small": replicas_of([small], 3),
    }, config_file=file)
    assert plugins["nvidia.com/small"].visible_devices([f"{small}::2"]) == small


class Seven:
    """GPU 0 cut into seven, and served beside a whole GPU 1."""

    def __init__(self, node, serve_mixed):
        self.node = node
        node.partition(0)
        self.uuids = [node.add_instance(0, "1g.5gb", "--gi", gi) for gi in range(7, 14)]
        self.ninth = self.uuids[2]
        self.agent, plugins = serve_mixed(node, {GPU: node.uuids[1:], mig("1g.5gb"): self.uuids})
        self.plugin, self.whole = plugins[mig("1g.5gb")], plugins[GPU]

    def fail_ninth(self, *options):
        self.node.sim("xid", 0, INSTANCE_XID, "--gi", 9, "--ci", 0, *options)

    def assert_fenced(self, *uuids):
        self.plugin.wait_for_fenced(*uuids)
        self.agent.wait_for_kernel_log()
        self.agent.wait_for_polls()
        assert self.plugin.fenced == self.plugin.ever_fenced == set(uuids)
        assert not self.whole.ever_fenced


@pytest.fixture
def seven(make_node, serve_mixed):
    """Under a driver that is new enough to ask for a recovery action."""
    node = make_node("a100x2", lambda node: node.update(driver_version="570.148.08"))
    return Seven(node, serve_mixed)


def test_xid_that_names_no_instance_fences_them_all(seven):
    seven.node.sim("xid", 0, 79)
    seven.assert_fenced(*seven.uuids)


@pytest.mark.parametrize("options", [[], ["--no-log"]], ids=["event-and-log", "event"])
def test_xid_that_names_an_instance_fences_it_alone(seven, options):
    seven.fail_ninth(*options)
    seven.assert_fenced(seven.ninth)
    assert str(INSTANCE_XID) in seven.agent.finding(
        "MigInstanceFault", seven.node.uuids[0])["evidence"]
    instances = seven.agent.gpu_status(seven.node.uuids[0])["mig"]
    assert [item["gpu_instance"] for item in instances if item["fenced"]] == [9]
    assert seven.ninth in refusal(seven.plugin.allocate, [seven.ninth])[1]
    assert seven.agent.cli("status").returncode == 1


def test_instances_xid_fences_them_all_when_the_driver_asks_for_a_reset(seven):
    seven.fail_ninth()
    seven.node.sim("set", 0, "recovery_action=reset")
    seven.assert_fenced(*seven.uuids)


def test_pods_own_bug_in_an_instance_fences_nothing(seven):
    seven.node.sim("xid", 0, 31, "--gi", 9, "--ci", 0)
    seven.agent.wait_for_xids(seven.node.uuids[0], 31, 1)
    seven.assert_fenced()


def test_instances_fence_survives_a_restart(seven, kubelet):
    seven.fail_ninth()
    seven.plugin.wait_for_fenced(seven.ninth)
    seven.agent.restart()
    plugin = kubelet.wait_for_plugin(after=seven.plugin, resource=mig("1g.5gb"))
    assert plugin.first_fenced == {seven.ninth}


def test_instances_fence_is_lifted_by_force(seven):
    seven.fail_ninth()
    seven.plugin.wait_for_fenced(seven.ninth)
    seven.agent.do("unfence", 0, "--force")
    seven.plugin.wait_for_fenced()


def test_instances_fence_ends_with_the_instance(seven):
    node = seven.node
    seven.fail_ninth()
    seven.plugin.wait_for_fenced(seven.ninth)
    node.sim("mig", 0, "destroy", node.instances(0)[seven.ninth]["slot"])
    seven.agent.wait_until_cleared("MigInstanceFault", node.uuids[0])
    node.add_instance(0, "1g.5gb", "--gi", 9)
    seven.plugin.wait_for_devices(*node.instances(0))
    assert not seven.plugin.fenced


def test_lost_gpu_keeps_its_instances_listed_and_fenced(seven):
    seven.node.sim("lose", 0, "--silent")
    seven.plugin.wait_for_fenced(*seven.uuids)
    seven.agent.wait_for_polls(uuids=seven.node.uuids[1:])
    assert seven.plugin.fenced == set(seven.uuids) and set(seven.whole.devices) == {
        seven.node.uuids[1]}
