"""The build back end for `pip install .`: scikit-build-core, once the C++ libraries are in .env/libs."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from scikit_build_core import build


def __getattr__(hook: str) -> Any:
    if hook.startswith("build_") and hook != "build_sdist":
        setup = Path(__file__).resolve().parent.parent / "scripts" / "setup_env.py"
        groups = ["libs", "http", *(["apple"] if sys.platform == "darwin" else [])]
        subprocess.run([sys.executable, setup, *groups], check=True)
    return getattr(build, hook)
