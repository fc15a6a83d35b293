"""The settings that all studies of a call share."""

from pydantic import Field, PositiveInt

from textsr.data.settings import RenderSettings
from textsr.distributed.settings import ClusterSettings
from textsr.settings import Settings


class TrialSettings(Settings):
    trials: PositiveInt | None = None  # the number of trials in a study, including those of earlier calls
    steps: PositiveInt | None = None  # the training steps per trial
    seed: int = Field(default=0, ge=0, lt=2**20)  # the random seed of the trials; the split has its own
    training_pixels: PositiveInt = 1_500_000  # the maximum low-resolution pixels of real pairs in a trial
    render: RenderSettings = RenderSettings()
    cluster: ClusterSettings = ClusterSettings()
