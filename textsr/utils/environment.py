"""Process-wide settings: telemetry switches and the memory allocator.

Each library reads its telemetry variables on import, so `textsr/__init__.py` sets them. Child processes inherit them.
"""

import ctypes
import os
import sys

OFFLINE_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Under `uv run`, Ray would otherwise upload the working directory and rebuild the environment in the copy.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # mallopt's parameter numbers, from malloc.h


def disable_telemetry() -> None:
    """Set each variable of `OFFLINE_ENVIRONMENT` that is not already set."""
    for name, value in OFFLINE_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def configure_allocator() -> None:
    """Make glibc retain large freed blocks, which otherwise cause page faults in each training step or inference."""
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
