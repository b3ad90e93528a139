"""Where the sources and the programs under test are."""
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUWARDEN_BUILD", ROOT / "build/asan")).resolve()
GPUWARDEN = BUILD / "gpuwarden"
GPUSIM = BUILD / "sim/gpusim"
KUBE_BIN = Path(os.environ.get("KUBE_BIN", ROOT / ".tools/env/bin")).resolve()
