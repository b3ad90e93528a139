"""Real device nodes for a simulated node. Making them needs root."""
import os
import stat

NULL_DEVICE = os.makedev(1, 3)


def make_device_nodes(node, *more):
    """The simulator's are plain files, which NVIDIA's plugin and containerd both refuse."""
    dev = node.driver_root / "dev"
    for path in [path for path in dev.rglob("*") if path.is_file()] + [dev / name for name in more]:
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        os.mknod(path, stat.S_IFCHR, NULL_DEVICE)
        path.chmod(0o666)
