"""Running the gpuwarden command to its end."""
import contextlib
import os
import pty
import re
import select
import subprocess

from .paths import GPUWARDEN
from .wait import PATIENCE_S, wait_until

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")

# Filled in for each test, with paths in its own directory for defaults that name the host's.
OWN_PATHS = {}


def clean_environment(extra=None):
    """Nothing of the caller's may steer the product, least of all to a real cluster."""
    return {
        "PATH": os.environ["PATH"],
        "TERM": "xterm",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        **{name: str(value) for name, value in {**OWN_PATHS, **(extra or {})}.items()},
    }


def as_flags(**options):
    """state_dir="x" gives --state-dir=x; True gives a bare flag, and None gives none."""
    return [
        "--" + name.replace("_", "-") + ("" if value is True else f"={value}")
        for name, value in options.items() if value is not None]


def gpuwarden(*args, env=None):
    result = subprocess.run(
        [GPUWARDEN, *args], env=clean_environment(env), stdin=subprocess.DEVNULL,
        capture_output=True, encoding="utf-8", timeout=PATIENCE_S)
    assert result.returncode >= 0 and not SANITIZER_REPORT.search(result.stderr), result
    return result


class Terminal(contextlib.AbstractContextManager):
    """The command, with a pseudo-terminal for its output."""

    def __init__(self, *args, env=None):
        self.output = b""
        self._reader, writer = pty.openpty()
        self.process = subprocess.Popen(
            [GPUWARDEN, *args], env=clean_environment(env), stdin=subprocess.DEVNULL,
            stdout=writer, stderr=writer)
        os.close(writer)

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._reader)
        assert not SANITIZER_REPORT.search(self.output.decode(errors="replace")), self.output

    def read(self):
        """Returns all that has been shown so far, without waiting."""
        with contextlib.suppress(OSError):  # A terminal ends with EIO.
            while select.select([self._reader], [], [], 0)[0]:
                self.output += os.read(self._reader, 65536)
        return self.output

    def read_to_end(self):
        wait_until(lambda: self.read() and self.process.poll() is not None, "the command to end")
        return self.read()
