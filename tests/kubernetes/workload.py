"""An image that holds no driver file, and a pod's account of the GPUs that it can use."""
import re
import shutil
import subprocess

from harness.paths import BUILD

IMAGE = "localhost/workload:1"
OWN_LIBRARY_PATH = "/opt/application/lib"
CUDA_HELLO = BUILD / "sim/cuda-hello"


def build_image(cluster, rootfs):
    """Busybox, cuda-hello, and the system libraries that it and the driver's files need."""
    def copy(source, target):
        (rootfs / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, rootfs / target)

    for program in CUDA_HELLO, BUILD / "sim/nvidia-smi", BUILD / "sim/libnvidia-ml.so.1":
        needed = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
        for library in re.findall(r"/(\S+) \(0x", needed):
            copy(f"/{library}", library)
    copy(CUDA_HELLO, "bin/cuda-hello")
    copy(shutil.which("busybox"), "bin/busybox")
    subprocess.run([rootfs / "bin/busybox", "--install", rootfs / "bin"], check=True)
    cluster.sandbox("image", IMAGE, rootfs)


def create_pod(cluster, name, gpus=1, report="cuda-hello", **options):
    cluster.create_pod(
        name, gpus, report=report, image=IMAGE,
        env=[{"name": "LD_LIBRARY_PATH", "value": OWN_LIBRARY_PATH}], **options)


def uuids_in(text):
    return set(re.findall(r"(?:GPU|MIG)-[0-9a-f-]{36}", text))


def gpu_nodes_in(cluster, pod):
    return set(re.findall(r"^nvidia\d+$", cluster.run_in(pod, "ls /dev"), re.MULTILINE))
