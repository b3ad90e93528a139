"""What a kubelet and a container runtime get from one plugin, as data that can be compared."""
import re

import grpc

from harness import cdi
from harness.config import GPU

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
INDEX = re.compile(r"(.*/gpu=)?[0-9:]+")


def settled(names):
    """NVIDIA's plugin gives indexes in random order, so only the order of other names counts."""
    return sorted(names, key=lambda name: name if INDEX.fullmatch(name) else "")


def lists_in(pairs):
    return {UUID.sub("UUID", pair.key): settled(pair.value.split(",")) for pair in pairs}


class Side:
    def __init__(self, process, kubelet):
        self.process = process
        self.kubelet = kubelet

    def plugin(self, resource=GPU):
        return self.process.wait_until(
            lambda: self.kubelet.resources.get(resource), f"{resource} to be listed")

    def registration(self, resource=GPU):
        plugin = self.plugin(resource)
        return str(plugin.registration), str(plugin.options)

    def devices(self, resource=GPU):
        return {
            device.id: (device.health, [node.id for node in device.topology.nodes])
            for device in self.plugin(resource).devices.values()}

    def allocate(self, ids, resource=GPU):
        """Mounts and device specs are sets to the kubelet, and an annotation's key is random."""
        try:
            grant = self.plugin(resource).allocate(ids)
        except grpc.RpcError as error:
            return {"refused": (error.code(), error.details())}
        return {
            "env": lists_in(grant.envs),
            "mounts": {(m.container_path, m.host_path, m.read_only) for m in grant.mounts},
            "devices": {(d.container_path, d.host_path, d.permissions) for d in grant.devices},
            "annotations": lists_in(grant.annotations),
            "cdi": settled(cdi.names(grant)),
        }

    def prefer(self, size, available, must_include=(), resource=GPU):
        """The GPUs or MIG devices chosen. Which of a GPU's replicas it is makes no difference."""
        ids = self.plugin(resource).prefer(size, available, must_include)
        return [name.partition("::")[0] for name in ids]

    def cdi_files(self):
        return {path.name for path in self.process.cdi_dir.glob("*")}

    def cdi_nodes(self):
        """{qualified CDI name: {path in the container: path on the host}}"""
        directory = self.process.cdi_dir
        return {name: cdi.device_nodes(directory, name) for name in cdi.defined(directory)}
