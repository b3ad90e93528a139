"""What /proc says about the processes that a test started."""
import contextlib
import os
from pathlib import Path

GONE = (FileNotFoundError, ProcessLookupError)


def _state_and_parent(pid):
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
    except GONE:
        return None, None
    return state, int(parent)


def is_running(pid):
    return _state_and_parent(pid)[0] not in (None, b"Z", b"X")


def children(pid):
    everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [other for other in everyone if _state_and_parent(other)[1] == pid]


def open_files(pid):
    targets = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(*GONE):
            targets.append(os.readlink(descriptor))
    return targets


def thread_count(pid):
    try:
        return len(os.listdir(f"/proc/{pid}/task"))
    except GONE:
        return 0


def memory_map(pid):
    return Path(f"/proc/{pid}/maps").read_text()
