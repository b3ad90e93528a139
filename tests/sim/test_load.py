"""Readings of a GPU at work: clocks, energy, video, NVLink traffic, GPM and the vGPU licence."""
import ctypes
from ctypes import byref, c_double, c_int, c_uint, c_ulonglong, c_void_p

import pytest

from harness.node import NOT_SUPPORTED
from harness.wait import wait_until

from .client import INVALID_ARGUMENT, Nvml

ALL_LINKS = 0xFFFFFFFF
NVLINK_TX, NVLINK_RX = 138, 139


class Metric(ctypes.Structure):
    _fields_ = [("id", c_uint), ("result", c_int), ("value", c_double), ("names", c_void_p * 3)]


class MetricsGet(ctypes.Structure):
    _fields_ = [("version", c_uint), ("count", c_uint), ("samples", c_void_p * 2),
                ("metrics", Metric * 6)]


@pytest.mark.parametrize("key, read", [
    ("sm_clock_mhz", lambda nvml, gpu: nvml.read("DeviceGetClockInfo", gpu, 1)),
    ("memory_clock_mhz", lambda nvml, gpu: nvml.read("DeviceGetClockInfo", gpu, 2)),
    ("energy_mj",
     lambda nvml, gpu: nvml.read("DeviceGetTotalEnergyConsumption", gpu, kind=c_ulonglong)),
], ids=["sm", "memory", "energy"])
def test_reading_follows_its_key(node, key, read):
    nvml = Nvml(node)
    node.sim("set", 0, f"{key}=77")
    node.sim("set", 1, f"{key}=null")
    assert [read(nvml, nvml.gpu(i)) for i in (0, 1)] == [(0, 77), (NOT_SUPPORTED, 0)]


def test_each_engine_has_its_own_utilization(node):
    node.sim("set", 0, "encoder_percent=1", "decoder_percent=2", "memory_utilization_percent=3")
    nvml = Nvml(node)
    gpu, encoder, decoder, rates = nvml.gpu(0), c_uint(), c_uint(), (c_uint * 2)()
    assert nvml.read("DeviceGetEncoderUtilization", gpu, byref(encoder))[0] == 0
    assert nvml.read("DeviceGetDecoderUtilization", gpu, byref(decoder))[0] == 0
    assert nvml.DeviceGetUtilizationRates(gpu, rates) == 0
    assert (encoder.value, decoder.value, rates[1]) == (1, 2, 3)


def test_nvlink_counters_climb_and_keep_their_place(make_node):
    node = make_node("h100x4")
    nvml = Nvml(node)

    def traffic(scope=ALL_LINKS):
        return nvml.fields(nvml.gpu(0), NVLINK_TX, NVLINK_RX, scope=scope)

    assert traffic() == [(0, 0)] * 2
    node.sim("set", 0, "nvlink_kib_per_s=1000000")
    wait_until(lambda: traffic()[0][1] > 1000, "traffic")
    node.sim("set", 0, "nvlink_kib_per_s=0")
    total = traffic()[0][1]
    assert total > 1000 and traffic() == [(0, total)] * 2
    assert traffic(17)[0] == (0, total // 18)
    assert traffic(18)[0][0] == INVALID_ARGUMENT


def test_gpm_needs_two_samples_of_a_gpu_that_has_it(make_node):
    node = make_node("h100x8")
    node.sim("set", 0, "gpm_graphics_percent=90", "gpm_tensor_percent=50", "gpm_dram_percent=30",
             "gpm_pcie_tx_mib_per_s=700", "gpm_pcie_rx_mib_per_s=800")
    nvml = Nvml(node)
    samples = [c_void_p(nvml.read("GpmSampleAlloc", kind=c_void_p)[1]) for _ in range(2)]
    request = MetricsGet(1, 6, tuple(samples), tuple(map(Metric, (1, 5, 10, 20, 21, 2))))
    for sample in samples:
        assert nvml.GpmMetricsGet(byref(request)) == INVALID_ARGUMENT
        assert nvml.GpmSampleGet(nvml.gpu(0), sample) == 0
    assert nvml.GpmMetricsGet(byref(request)) == 0
    assert [(metric.result, metric.value) for metric in request.metrics] == [
        (0, 90), (0, 50), (0, 30), (0, 700), (0, 800), (NOT_SUPPORTED, 0)]
    assert [nvml.GpmSampleFree(sample) for sample in samples] == [0, 0]


@pytest.mark.parametrize("name, supported", [("a100x2", 0), ("h100x8", 1)])
def test_gpm_begins_with_hopper(make_node, name, supported):
    nvml = Nvml(make_node(name))
    answer = (c_uint * 2)(1, 7)
    assert (nvml.GpmQueryDeviceSupport(nvml.gpu(0), answer), answer[1]) == (0, supported)


@pytest.mark.parametrize("value, supported, state", [
    ("null", 0, 0), ("false", 1, 0), ("true", 1, 1)])
def test_vgpu_licence(node, value, supported, state):
    node.sim("set", 0, f"vgpu_licensed={value}")
    nvml = Nvml(node)
    words = (c_uint * 256)()
    assert nvml.DeviceGetGridLicensableFeatures_v4(nvml.gpu(0), words) == 0
    assert (words[0], words[1], words[3]) == (supported, supported, state)


def test_only_a_gpu_that_is_a_numa_node_has_an_id(node):
    node.sim("set", 0, "is_numa_node=true", "numa_node=2")
    nvml = Nvml(node)
    assert [nvml.read("DeviceGetNumaNodeId", nvml.gpu(i)) for i in (0, 1)] == [
        (0, 2), (NOT_SUPPORTED, 0)]
