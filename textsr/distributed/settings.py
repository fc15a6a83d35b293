"""The `[cluster]` settings. This module does not import Ray."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from textsr.settings import Settings


class ClusterSettings(Settings):
    """The Ray cluster to use, and the resources of each trial."""

    address: str | None = None  # the Ray cluster to join; by default RAY_ADDRESS, or else an embedded Ray
    storage: str | None = None  # a shared directory or s3:// URI for checkpoints; by default, the workspace
    cpus: PositiveInt | None = None  # CPU count of the embedded Ray
    cpus_per_trial: PositiveInt | None = None  # CPUs for each worker of a trial
    gpus_per_trial: NonNegativeFloat | None = None  # GPUs for each worker of a trial
    workers_per_trial: PositiveInt = 1  # more than one selects data-parallel training, in seed grids
    most_concurrent: PositiveInt | None = None  # maximum number of concurrent trials
    ocr_cpus: PositiveInt | None = None  # CPUs for OCR outside trials; by default, those of the running nodes
    checkpoint_seconds: PositiveFloat = 30  # interval between checkpoints
    patience: PositiveFloat = 600  # timeout for a node to start, in seconds
