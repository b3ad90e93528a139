"""Bad requests and bad flags get an answer that says why, and the agent lives."""
import socket

import pytest

from harness.cli import as_flags, gpuwarden
from harness.http2 import RawClient, frame
from harness.kubelet import refusal
from harness.wait import PATIENCE_S
from harness.wire import v1beta1

UNKNOWN, RESOURCE_EXHAUSTED, FAILED_PRECONDITION, UNIMPLEMENTED, INTERNAL = 2, 8, 9, 12, 13
MESSAGE_MAX_BYTES = 4 << 20


@pytest.fixture
def plugin(node, serve):
    """Whatever a test sends, the kubelet's own connection must still work afterwards."""
    _, plugin = serve(node)
    yield plugin
    assert plugin.visible_devices(node.uuids[:1]) == node.uuids[0]
    assert not plugin.ended.is_set()


def test_allocate_of_an_unknown_device_is_refused_in_nvidias_words(node, plugin):
    assert refusal(plugin.allocate, [node.uuids[0], "nope"]) == (
        UNKNOWN,
        'invalid allocation request for "nvidia.com/gpu": invalid request: unknown device: nope')


@pytest.mark.parametrize(
    "name", ["", "100%s%n", "a\r\ngrpc-status: 0", "grüße", "x" * 100_000, "a" + "é" * 5_000],
    ids=["empty", "format", "header", "unicode", "long", "long-unicode"])
def test_odd_device_name_is_just_an_unknown_device(plugin, name):
    status, message = refusal(plugin.allocate, [name])
    assert status == UNKNOWN
    assert "unknown device" in message


def test_allocate_of_a_fenced_device_is_refused_with_the_reason(node, plugin):
    node.sim("ecc", 1)
    plugin.wait_for_fenced(node.uuids[1])
    status, message = refusal(plugin.allocate, node.uuids[:2])
    assert status == FAILED_PRECONDITION
    assert node.uuids[1] in message and "UncorrectableEcc" in message


@pytest.mark.parametrize("body", [
    pytest.param(frame(b"\xff\xff\xff\xff"), id="not-protobuf"),
    pytest.param(frame(b"\x0a\x7f\x0a"), id="field-longer-than-message"),
    pytest.param(frame(b"\x0a\x00", length=100), id="message-cut-short"),
    pytest.param(b"\x00\x00", id="header-cut-short"),
    pytest.param(b"", id="no-message"),
    pytest.param(frame(b"") + frame(b""), id="two-messages"),
])
def test_malformed_message_gets_an_error_status(plugin, body):
    with RawClient(plugin.socket) as client:
        reply = client.call("Allocate", body)
        assert reply.status == INTERNAL and reply.message
        assert client.call("GetDevicePluginOptions", frame(b"")).status == 0


def test_oversized_message_is_refused_with_the_limit(plugin):
    status, message = refusal(plugin.allocate, ["x" * MESSAGE_MAX_BYTES])
    assert status == RESOURCE_EXHAUSTED
    assert str(MESSAGE_MAX_BYTES) in message or "4 MiB" in message


@pytest.mark.parametrize("length", [MESSAGE_MAX_BYTES + 1, 0xFFFFFFFF])
def test_oversized_message_is_refused_on_its_header_alone(plugin, length):
    with RawClient(plugin.socket) as client:
        reply = client.call("Allocate", frame(b"", length=length), end=False)
    assert reply.status == RESOURCE_EXHAUSTED


def test_message_of_exactly_the_limit_is_accepted(plugin):
    request = v1beta1.Ids(ids=["x" * (MESSAGE_MAX_BYTES - 5)])
    assert request.ByteSize() == MESSAGE_MAX_BYTES
    assert plugin.call("PreStartContainer", request) == v1beta1.Empty()


def test_compressed_message_is_unimplemented(plugin):
    with RawClient(plugin.socket) as client:
        reply = client.call(
            "Allocate", frame(b"x", compressed=True), headers=[("grpc-encoding", "gzip")])
    assert reply.status == UNIMPLEMENTED and "compress" in reply.message


def test_unknown_method_is_unimplemented(plugin):
    status, message = refusal(plugin.call, "Deallocate", b"")
    assert status == UNIMPLEMENTED and "Deallocate" in message


def test_peer_that_speaks_no_http2_is_dropped(plugin):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(PATIENCE_S)
        peer.connect(str(plugin.socket))
        peer.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"HTTP/1.1" not in peer.makefile("rb").read()


def test_peer_that_stalls_in_mid_request_delays_nobody(node, plugin):
    with RawClient(plugin.socket) as client:
        client.send("Allocate", frame(b"\x0a", length=1000), end=False)
        assert len(plugin.prefer(2)) == 2


@pytest.mark.parametrize("size, available, must_include", [
    pytest.param(5, [0, 1, 2, 3], [], id="more-than-there-are"),
    pytest.param(2**31 - 1, [0, 1], [], id="huge"),
    pytest.param(0, [0, 1], [], id="zero"),
    pytest.param(-1, [0, 1], [], id="negative"),
    pytest.param(1, [], [], id="none-available"),
    pytest.param(2, [0, 0], [], id="one-gpu-listed-twice"),
    pytest.param(2, [0, "nope"], [], id="unknown-available"),
    pytest.param(1, [0, 1], ["nope"], id="unknown-required"),
    pytest.param(1, [0, 1, 2], [0, 1], id="more-required-than-asked"),
])
def test_impossible_preference_gets_an_empty_list(node, plugin, size, available, must_include):
    def ids(entries):
        return [node.uuids[entry] if isinstance(entry, int) else entry for entry in entries]

    assert plugin.prefer(size, ids(available), ids(must_include)) == []


@pytest.fixture
def run(node, workdir):
    """`gpuwarden run`, kept to this test's files in case it wrongly accepts a bad flag."""
    flags = as_flags(
        **node.flags, state_dir=workdir / "state", kubelet_dir=workdir / "kubelet",
        metrics_address="")
    return lambda *args, **options: gpuwarden("run", *flags, *args, **options)


@pytest.mark.parametrize("argument, fix", [
    ("--pol-interval=1s", "--poll-interval"),
    ("--kubelet_dir=x", "--kubelet-dir"),
    ("--poll-interval=5", "5s"),
    ("--poll-interval=1ms", "10ms"),
    ("--metrics-address=9400", ":9400"),
    ("--metrics-address=127.0.0.1:99999", "port"),
    ("--log-level=loud", "debug"),
    ("--fail-on-init-error=maybe", "true"),
    ("--hang-timeout", "value"),
    ("--probation=5", "5s"),
    ("--max-relapses=many", "number"),
    ("--expected-gpus=-1", "number"),
    ("stray", "--help"),
])
def test_bad_flag_is_named_with_the_likely_fix(run, argument, fix):
    result = run(argument)
    assert (result.returncode, result.stdout) == (2, "")
    assert argument.partition("=")[0] in result.stderr and fix in result.stderr


@pytest.mark.parametrize("rule, fix", [
    ("PcieDegarded=fence", "PcieDegraded"),
    ("xid109=fense", "note, warn or fence"),
    ("xid109=fence/rest", "reset"),
    ("xid109", "KEY=SEVERITY"),
    ("xid99999999999999999999=fence", "xid999"),
    ("=warn", "gpuwarden policy"),
])
def test_bad_policy_rule_is_named_with_the_likely_fix(run, rule, fix):
    result = run(f"--health-policy=xid13=fence,{rule}")
    assert (result.returncode, result.stdout) == (2, "")
    assert f'"{rule}"' in result.stderr and fix in result.stderr


def test_bad_variable_is_named(run):
    result = run(env={"GPUWARDEN_POLL_INTERVAL": "soon"})
    assert result.returncode == 2
    assert "GPUWARDEN_POLL_INTERVAL" in result.stderr


def test_taken_metrics_port_is_reported_and_retried_while_gpus_are_served(node, serve):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        agent, plugin = serve(node, metrics_address=f"127.0.0.1:{port}")
        agent.wait_for_log("cannot serve metrics")
        node.sim("ecc", 0, "--counter-only")
        plugin.wait_for_fenced(node.uuids[0])
        assert plugin.visible_devices(node.uuids[1:2]) == node.uuids[1]
    assert agent.address == ("127.0.0.1", port)
    assert agent.is_ready()
    assert len(agent.logged("cannot serve metrics")) == 1
