"""The model manifest, model.json: its schema, and the migration from earlier format versions."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from ksurf.core.contrasts import UNKNOWN_CONTRAST, ContrastName
from ksurf.core.tissues import VOLUME_NAMES
from ksurf.core.version import __version__

FORMAT_VERSION = 3
MANIFEST_NAME = "model.json"

Span = tuple[float, float]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
ErrorTermWeights = tuple[NonNegative, NonNegative, NonNegative, NonNegative, NonNegative, NonNegative]


class TrainingRanges(msgspec.Struct, frozen=True):
    """The (minimum, maximum) of each acquisition parameter in the training data."""

    pixel_mm: Span
    spacing_mm: Span
    snr: Span
    sampling_fraction: Span = msgspec.field(name="sampled_share")


class ErrorTail(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The planner's ratio of the root-mean-square error to the root-mean-square predicted standard deviation.

    The standard deviation is calibrated on the 90th percentile, and the error has a heavier tail than a Gaussian,
    most of all while only the center of k-space is sampled.
    """

    base_factor: Positive
    center_factor: NonNegative
    center_scale: Positive

    def compute_factor(self, sampled_fraction: float) -> float:
        """`sampled_fraction` is the fraction of phase-encode frequencies |k| that have an acquired line."""
        return self.base_factor + self.center_factor * math.exp(-sampled_fraction / self.center_scale)


# Fitted on the calibration subjects of the cascade of 0.2.0. A model without its own fit stores this one, because a
# factor of 1 would make the planner underestimate the error and stop early.
DEFAULT_ERROR_TAIL = ErrorTail(base_factor=1.02, center_factor=0.75, center_scale=0.1)


class UncertaintyFactors(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Factors on the predicted standard deviation, for the two kinds of input."""

    image_factor: Positive
    kspace_factor: Positive


class VolumeError(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The mean of a tissue volume's relative error, and the half-width of its 90% prediction interval."""

    bias: float
    half_width: NonNegative


CALIBRATED_NOISE_RANGE = (0.01, 0.25)


class Calibration(msgspec.Struct, frozen=True):
    """Factors on the predicted standard deviation, and the data that they were fitted on. They are 1 until fitted.

    `image_factor` and `kspace_factor` apply if the scan's contrast is unknown or is not in `contrast_factors`.
    `noise_exponent` is that of a further factor, a power of the scan's relative noise.
    `terms` are the weights of the error model (`error_model.py`), for methods that predict no uncertainty.
    `volume_errors` are by contrast, which may be "unknown", and then by volume.
    """

    image_factor: Positive = 1.0
    kspace_factor: Positive = 1.0
    contrast_factors: dict[ContrastName, UncertaintyFactors] = {}
    noise_exponent: Annotated[float, msgspec.Meta(ge=-1, le=1)] = 0.0
    subject_count: int = msgspec.field(default=0, name="subjects")
    scan_count: int = msgspec.field(default=0, name="scans")
    subject_coverage: Span | None = None
    terms: ErrorTermWeights | None = None
    error_tail: ErrorTail = DEFAULT_ERROR_TAIL
    volume_errors: dict[str, dict[str, VolumeError]] = {}

    def __post_init__(self) -> None:
        if any(errors.keys() != set(VOLUME_NAMES) for errors in self.volume_errors.values()):
            raise ValueError(f"each table of `volume_errors` must have {', '.join(VOLUME_NAMES)}")

    def get_volume_errors(self, contrast: ContrastName | None) -> dict[str, VolumeError] | None:
        return self.volume_errors.get(contrast or UNKNOWN_CONTRAST) or self.volume_errors.get(UNKNOWN_CONTRAST)

    def get_factor(self, contrast: ContrastName | None, *, is_kspace: bool) -> float:
        factors = self.contrast_factors.get(contrast, self) if contrast else self
        return factors.kspace_factor if is_kspace else factors.image_factor

    def compute_noise_factor(self, relative_noise: float) -> float:
        return normalize_noise(relative_noise) ** self.noise_exponent


def normalize_noise(relative_noise: float) -> float:
    """Return the noise, given relative to the intensity scale, within the calibrated range and over its center."""
    lowest, highest = CALIBRATED_NOISE_RANGE
    return min(max(relative_noise, lowest), highest) / (lowest * highest) ** 0.5


class UnsharpMask(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A through-plane unsharp mask, whose amount is interpolated linearly between (`noise_stds`, `amounts`).

    `noise_stds` and `max_intensity` are in units of the intensity scale. The detail is computed from the image
    clipped at `max_intensity`, so that a bright scalp causes no undershoot in the cortex.
    """

    noise_stds: Annotated[tuple[NonNegative, ...], msgspec.Meta(min_length=1)]
    amounts: tuple[NonNegative, ...]
    sigma_slices: Positive
    max_intensity: Positive

    def __post_init__(self) -> None:
        if len(self.amounts) != len(self.noise_stds):
            raise ValueError(f"`amounts` must have {len(self.noise_stds)} values, got {len(self.amounts)}")
        if any(lower >= upper for lower, upper in pairwise(self.noise_stds)):
            raise ValueError(f"`noise_stds` must increase, got {list(self.noise_stds)}")


class InferenceConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The cascade's test-time augmentation and the filters on its outputs. Other methods have none."""

    mirror_averaging: bool = False
    unsharp_mask: UnsharpMask | None = None
    stripe_removal: bool = False  # removes the uncertainty's modulation at the slice spacing
    back_projection: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0  # the gain on what the scan has beyond the result


class Manifest[Config](msgspec.Struct, frozen=True, kw_only=True):
    """The content of model.json. `training` and `recipe` record how the model was trained."""

    format_version: int = FORMAT_VERSION
    ksurf_version: str = __version__
    method: str
    network: Config
    inference: InferenceConfig = InferenceConfig()
    ranges: TrainingRanges | None = None
    calibration: Calibration = Calibration()
    training: dict[str, Any] = {}
    recipe: dict[str, Any] = {}
    weights_sha256: Annotated[list[str], msgspec.Meta(max_length=64)] = []


DEFAULT_INFERENCE = InferenceConfig(stripe_removal=True, back_projection=0.5)
# What ksurf 0.2.0 applied to every cascade model. Version 1 did not store it.
VERSION_1_CASCADE_INFERENCE = InferenceConfig(
    mirror_averaging=True,
    unsharp_mask=UnsharpMask(
        noise_stds=(0.0, 0.01, 0.025, 0.0625), amounts=(0.0, 0.1, 0.1, 0.25), sigma_slices=0.4, max_intensity=2.0
    ),
)
# The hashes of one model's manifest, the cascade of ksurf 0.2.0 and 0.3.0, in versions 1 and 2.
MIGRATED_MODEL_HASHES = {
    "22879e3ec7e98cbaf0c2d8eea3e4528bd7421fbd2d8441ba1e01d1fd784868a6": (
        "bcd82018af9eb2a8ceffe5309361fc032e7fac4baabba6088d47d9327b50cb77"
    ),
}
RECALIBRATED_MODEL_HASH = "914c30691db48137ecbf5234b81babb5ac235fcb764d2dcbdae47dc5c268cef3"  # the same weights
# A run that started from one of these cascades resumes when it is given the cascade that ships now.
EARLIER_SHIPPED_MODEL_HASHES = frozenset(
    {*MIGRATED_MODEL_HASHES, *MIGRATED_MODEL_HASHES.values(), RECALIBRATED_MODEL_HASH}
)


def migrate_manifest[Config](manifest: Manifest[Config]) -> Manifest[Config]:
    """Return `manifest` in the current format version, with the constants that its own version implied."""
    if manifest.format_version == 1:
        manifest = _migrate_version_1(manifest)
    if manifest.format_version == 2:  # the defaults of `contrast_factors` and `stripe_removal` are what it implied
        manifest = replace(manifest, format_version=3)
    return manifest


def _migrate_version_1[Config](manifest: Manifest[Config]) -> Manifest[Config]:
    # A run that started from the shipped model resumes only if the recorded hash is still that model's.
    training = dict(manifest.training)
    if current_hash := MIGRATED_MODEL_HASHES.get(str(training.get("started_from"))):
        training["started_from"] = current_hash
    inference = VERSION_1_CASCADE_INFERENCE if manifest.method == "cascade" else InferenceConfig()
    # `calibration.error_tail` needs no migration: its default is the value of version 1.
    return replace(manifest, format_version=2, inference=inference, training=training)


def read_manifest(path: Path) -> Manifest[dict[str, Any]] | None:
    """Return the migrated manifest at `path`, or None if the file is missing or is not a manifest."""
    try:
        manifest = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Manifest[dict[str, Any]])
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    return migrate_manifest(manifest)


def select_inference_config(start: Manifest[Any] | None, model_directory: Path) -> InferenceConfig:
    """Return the inference settings for a cascade that is being trained into `model_directory`.

    They are the `start` model's or, in a resumed run, those already saved. A model that does not have the mirror
    averaging of 0.2.0 gets `DEFAULT_INFERENCE`, unless it removes stripes already.
    """
    source = start or read_manifest(model_directory / MANIFEST_NAME)
    inference = source.inference if source else InferenceConfig()
    if inference.mirror_averaging or inference.stripe_removal:
        return inference
    return replace(DEFAULT_INFERENCE, unsharp_mask=inference.unsharp_mask)
