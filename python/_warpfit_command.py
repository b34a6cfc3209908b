"""Starts the `warpfit` command. It stands outside the package so that the command does not wait for torch to load."""

import os
import sys
from pathlib import Path


def nvidia_library_folders() -> list[Path]:
    """Where NVIDIA's wheels, which PyTorch installs, keep NVRTC and cuBLASLt."""
    sites = [Path(entry) for entry in sys.path if Path(entry).is_absolute()]
    return [folder for site in sites for folder in sorted(site.glob("nvidia/*/lib"))]


def main() -> None:
    """Becomes the native program, with those folders last on its library path."""
    program = Path(__file__).with_name("warpfit") / "bin" / "warpfit"
    folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *map(str, nvidia_library_folders())])
    environment = {"WARPFIT_SITE_PACKAGES": os.pathsep.join(sys.path), **os.environ}  # For `doctor`.
    os.execve(program, ["warpfit", *sys.argv[1:]], environment | {"LD_LIBRARY_PATH": os.pathsep.join(folders)})
