"""Set-up shared by the two README commands. It needs nothing but Python."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def prepare(extras: str = "") -> Path:
    """Install the checkout into `.venv`, or into `VENV` if that is set, and return that environment's Python."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("tasktime needs Python 3.11 or newer.")
    folder = ROOT / os.environ.get("VENV", ".venv")
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp = (
        folder
        / f"installed-{hashlib.sha256((ROOT / 'pyproject.toml').read_bytes() + extras.encode()).hexdigest()[:12]}"
    )
    if not stamp.exists():
        print(f"Installing into {folder} ...", flush=True)
        if not python.with_name("pip.exe" if os.name == "nt" else "pip").exists():
            venv.create(folder, with_pip=True)
        target = f".[{extras}]" if extras else "."
        if subprocess.run([python, "-m", "pip", "install", "--quiet", "--editable", target], cwd=ROOT).returncode:
            sys.exit("The installation failed; pip's message is above.")
        stamp.touch()
    return python
