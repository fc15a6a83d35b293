#!/usr/bin/env python
"""Start or stop a loopback-only Ray head for this checkout: `make cluster`, `make cluster-stop`."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from platformdirs import user_cache_path, user_data_path

from textsr.distributed.ray_workarounds import create_head_environment

CHECKOUT_DIRECTORY = Path(__file__).resolve().parent.parent
STATE_DIRECTORY = CHECKOUT_DIRECTORY / ".head"  # per checkout, so that `stop` cannot end another checkout's head
PID_FILE = STATE_DIRECTORY / "head.pid"
LOG_FILE = STATE_DIRECTORY / "head.log"
DEFAULT_DASHBOARD_PORT = 8265  # the default of `ray job submit`


def find_head_process() -> psutil.Process | None:
    """Return this checkout's head process, or None if it is not running."""
    try:
        head = psutil.Process(int(PID_FILE.read_text()))
        return head if "--head" in head.cmdline() and Path(head.cwd()) == CHECKOUT_DIRECTORY else None
    except (OSError, psutil.Error):
        return None


def is_port_in_use(port: int) -> bool:
    """Return whether a server listens on the loopback `port`."""
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def find_free_port() -> int:
    """Return a loopback port that is unused now."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_head() -> None:
    """Start the head in the background, and wait until it accepts jobs."""
    if find_head_process():
        sys.exit("This checkout's head is already running; `make cluster-stop` stops it.")
    STATE_DIRECTORY.mkdir(exist_ok=True)
    dashboard_port = find_free_port() if is_port_in_use(DEFAULT_DASHBOARD_PORT) else DEFAULT_DASHBOARD_PORT
    bin_directory = Path(sys.executable).parent
    subprocess.run([bin_directory / "ray", "get-auth-token", "--generate"], check=True, capture_output=True)
    # Jobs inherit this environment. The head has its own HOME, so the user's directories are set explicitly.
    environment = (
        os.environ
        | create_head_environment()
        | {
            "RAY_AUTH_TOKEN_PATH": os.environ.get("RAY_AUTH_TOKEN_PATH", str(Path.home() / ".ray" / "auth_token")),
            "XDG_DATA_HOME": str(user_data_path()),
            "XDG_CACHE_HOME": str(user_cache_path()),
            "PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}",
            "TEXTSR_HOME": str(CHECKOUT_DIRECTORY),
        }
    )
    command = [str(bin_directory / "ray"), "start", "--head", "--block", "--disable-usage-stats"]
    command += [f"--dashboard-port={dashboard_port}", "--min-worker-port=0", "--max-worker-port=0"]
    for port_option in ("--port", "--dashboard-agent-listen-port", "--ray-client-server-port"):
        command.append(f"{port_option}={find_free_port()}")
    with LOG_FILE.open("w") as log_file:
        head = subprocess.Popen(
            command,
            cwd=CHECKOUT_DIRECTORY,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
    PID_FILE.write_text(str(head.pid))
    while "--block" not in LOG_FILE.read_text():  # Ray prints this once all its processes have started
        if head.poll() is not None:
            sys.exit(f"Ray did not start; see {LOG_FILE}.")
        time.sleep(0.3)
    address_option = "" if dashboard_port == DEFAULT_DASHBOARD_PORT else f"--address http://127.0.0.1:{dashboard_port} "
    print(f"Ray is running. In the virtual environment, try: ray job submit {address_option}search/vdsr_seeds.py")


def stop_head() -> None:
    """Stop the head and its child processes. Unlike `ray stop`, this leaves other Ray processes running."""
    if head := find_head_process():
        process_tree = [head, *head.children(recursive=True)]
        head.terminate()
        _, surviving_processes = psutil.wait_procs(process_tree, timeout=10)
        for process in surviving_processes:
            process.kill()
    PID_FILE.unlink(missing_ok=True)


if __name__ == "__main__":
    {"start": start_head, "stop": stop_head}[sys.argv[1]]()
