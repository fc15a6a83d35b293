"""The settings that define a super-resolution model. This module does not import PyTorch."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, SerializerFunctionWrapHandler, model_serializer

from textsr.settings import Settings

Target = Literal["faithful", "clean"]
Padding = Literal["recursive", "duplicate", "none"]


class _NetworkSettings(Settings):
    @model_serializer(mode="wrap")
    def _serialize_with_kind(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Include the discriminator `kind` even with `exclude_defaults`, so that digests differ between networks."""
        return {"kind": dict(self)["kind"], **serialize(self)}


class Compact(_NetworkSettings):
    """A few residual blocks at the input resolution, followed by a pixel shuffle."""

    kind: Literal["compact"] = "compact"  # selects this architecture
    width: PositiveInt = 48  # the number of feature channels
    blocks: PositiveInt = 4  # the number of residual blocks


class UNet(_NetworkSettings):
    """A U-Net at full, half and quarter input resolution, whose receptive field covers a word at low cost."""

    kind: Literal["unet"] = "unet"  # selects this architecture
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 64, 96)  # feature channels at each resolution
    # Residual block counts: two encoder stages, the bottleneck, and two decoder stages.
    blocks: tuple[int, int, int, int, int] = (1, 1, 3, 1, 1)


class Vdsr(_NetworkSettings):
    """VDSR (Kim et al.), as Zhang, Liu and Xiong use it. It predicts a residual over the bicubic upscaling."""

    kind: Literal["vdsr"] = "vdsr"  # selects this architecture
    width: PositiveInt = 64  # the number of feature channels
    layers: int = Field(default=20, ge=2)  # the number of convolutions


class Srgan(_NetworkSettings):
    """The SRGAN generator: `width` is 64 in Ledig et al. and 128 in the document-restoration paper."""

    kind: Literal["srgan"] = "srgan"  # selects this architecture
    width: PositiveInt = 64  # the number of feature channels
    blocks: PositiveInt = 16  # the number of residual blocks
    last_kernel: Literal[1, 3, 9] = 9  # the kernel size of the output convolution
    residual: bool = False  # predict a residual over bicubic upscaling; short runs need it, and neither paper uses it


class Lanczos(_NetworkSettings):
    """Lanczos interpolation as a network without weights, so that it can be selected and exported like any other."""

    kind: Literal["lanczos"] = "lanczos"  # selects this architecture


Architecture = Annotated[Compact | UNet | Vdsr | Srgan | Lanczos, Field(discriminator="kind")]


class ModelSettings(Settings):
    """A network, and the processing of its input and output."""

    network: Architecture = Compact()  # the architecture
    scale: Literal[2, 4] = 2  # the upscaling factor
    channels: Literal[1, 3] = 1  # 1 for grayscale, 3 for RGB
    target: Target = "faithful"  # faithful: reproduce the high-resolution image; clean: output black text on white
    # recursive: extend the input by a moving average of its border; duplicate: replicate its border.
    padding: Padding = "duplicate"
    margin: int = Field(default=12, ge=0, le=200)  # output pixels added on each side of an enhanced line
