"""Starting an embedded Ray, or joining a running cluster."""

import logging
import os
import secrets
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

import joblib
import ray

from textsr.distributed.cluster import Cluster
from textsr.distributed.ray_workarounds import (
    create_head_environment,
    limit_out_of_memory_retries,
    redirect_raylet_errors,
    restrict_to_loopback,
    run_agent_watchdog,
    shutdown_ray,
)
from textsr.distributed.settings import ClusterSettings
from textsr.distributed.tasks import MAX_TASK_RETRIES
from textsr.errors import TextsrError


@contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous_values)


def _start_embedded_ray(settings: ClusterSettings) -> None:
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    restrict_to_loopback()
    with _override_environment(create_head_environment() | {"RAY_enable_metrics_collection": "0"}):
        ray.init(
            "local",
            num_cpus=settings.cpus or joblib.cpu_count(),  # joblib respects CPU affinity and a container's quota
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )


def _join_cluster(address: str) -> None:
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise TextsrError(f"Cannot join the Ray cluster at {address}: {error}") from error


@contextmanager
def connect_cluster(settings: ClusterSettings) -> Iterator[Cluster]:
    """Join the cluster at `settings.address` or `RAY_ADDRESS`, or else start an embedded Ray.

    If the caller has already initialized Ray, that session is used and is left running.

    Raises:
        TextsrError: If the cluster cannot be joined.
    """
    address = settings.address or os.environ.get("RAY_ADDRESS")
    warnings.filterwarnings("ignore", module=r"ray\b")
    with ExitStack() as stack:
        if not ray.is_initialized():
            limit_out_of_memory_retries(MAX_TASK_RETRIES)
            stack.enter_context(redirect_raylet_errors())
            stack.callback(shutdown_ray)
            if address:
                _join_cluster(address)
            else:
                _start_embedded_ray(settings)
                stack.enter_context(run_agent_watchdog())
        yield stack.enter_context(closing(Cluster(settings)))
