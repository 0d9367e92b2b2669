"""The recipe of the cascade: the distribution of its simulated examples, and its loss weights."""

from typing import Annotated

import msgspec
from msgspec import field
from msgspec.structs import replace

from ksurf.core.serialization import Fraction, Positive
from ksurf.methods.cascade.network import CascadeConfig
from ksurf.operators.masks import Pattern
from ksurf.simulation.contrast import Weighting
from ksurf.simulation.scanner_profile import SamplingFraction, ScannerProfile, load_scanner
from ksurf.training.config import Count, NonNegative, NotEmpty, Recipe, SubjectSelection

PatchSize = Annotated[int, msgspec.Meta(ge=24, le=320)]
SliceCount = Annotated[int, msgspec.Meta(ge=1, le=64)]
SigmaSize = Annotated[float, msgspec.Meta(gt=0, le=32)]

OWN_PROFILE_NAME = "own"
DEFAULT_SCANNERS = {"0.3T": 0.36, "64mT": 0.3, "50mT": 0.06, "wide": 0.28}
DEFAULT_CONTRASTS: dict[Weighting, float] = {"T1w": 0.7, "T2w": 0.16, "FLAIR": 0.14}
DEFAULT_PATTERNS: dict[Pattern, float] = {
    "full": 0.12,
    "cartesian": 0.36,
    "radial": 0.2,
    "random": 0.2,
    "equispaced": 0.07,
    "central": 0.05,
}


class DataConfig(SubjectSelection, frozen=True):
    """The `data` table. Mappings hold relative sampling weights, and pairs are (minimum, maximum)."""

    scanners: Annotated[dict[str, Positive], NotEmpty] = field(default_factory=DEFAULT_SCANNERS.copy)
    contrasts: Annotated[dict[Weighting, Positive], NotEmpty] = field(default_factory=DEFAULT_CONTRASTS.copy)
    patterns: Annotated[dict[Pattern, Positive], NotEmpty] = field(default_factory=DEFAULT_PATTERNS.copy)
    sampling_fraction: tuple[SamplingFraction, SamplingFraction] = field(default=(0.05, 0.7), name="rate")
    kspace_probability: Fraction = field(default=0.55, name="kspace_share")
    multicoil_probability: Fraction = field(default=0.0, name="coil_share")
    skull_stripping_probability: Fraction = field(default=0.4, name="stripped_share")
    lesion_probability: Fraction = field(default=0.5, name="lesion_share")
    affine_probability: Fraction = field(default=0.2, name="reshape_share")
    edema_probability: Fraction = field(default=0.2, name="edema_share")
    real_probability: Fraction = field(default=0.65, name="real_share")
    console_probability: Fraction = field(default=0.45, name="console_share")
    whole_head_probability: Fraction = field(default=0.0, name="whole_head_share")
    atrophy_probability: Fraction = field(default=0.15, name="atrophy_share")
    bias_field_factor: NonNegative = field(default=1.0, name="bias_factor")
    phantom_probability: Fraction = field(default=0.03, name="phantom_share")
    patch_size: tuple[PatchSize, PatchSize] = field(default=(52, 76), name="patch")
    slice_count: tuple[SliceCount, SliceCount] = field(default=(4, 7), name="slices")
    validation_example_count: Count = field(default=24, name="validation_examples")
    calibration_scan_count: Count = field(default=2, name="calibration_scans")
    profiles: dict[str, ScannerProfile] = field(default_factory=dict)  # inline profiles, by the names in `scanners`

    def __post_init__(self) -> None:
        ranges = {"rate": self.sampling_fraction, "patch": self.patch_size, "slices": self.slice_count}
        for key, (minimum, maximum) in ranges.items():
            if minimum > maximum:
                raise ValueError(f"data.{key} must be [minimum, maximum], got [{minimum}, {maximum}]")

    def get_scanner(self, name: str) -> ScannerProfile:
        """Return the inline profile, preset or profile file `name`."""
        return self.profiles.get(name) or load_scanner(name)


class LossConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `loss` table. Intensities are relative to the deep brain's median."""

    # Weights of the loss terms, relative to the RMS error.
    l1_weight: NonNegative = 0.5
    ssim_weight: NonNegative = 0.2
    ssim_sigma_voxels: SigmaSize = 1.5
    ssim_flat_variance: Positive = 0.004
    quantile_weight: NonNegative = 0.3
    low_field_weight: NonNegative = 0.5
    tissue_weight: NonNegative = 0.02
    mask_weight: NonNegative = 0.0  # of the brain mask and the ventricles, relative to the tissue term
    # Weights of the voxels, relative to brain tissue. They also weight the validation score.
    extracerebral_weight: Positive = 0.15
    air_weight: Positive = 0.5
    air_threshold: NonNegative = 0.02
    bright_threshold: Positive = 1.25
    lesion_weight: NonNegative = 3000.0
    lesion_sigma_mm: SigmaSize = 4.0
    bright_lesion_factor: NonNegative = 1.75

    def get_voxel_weights(self) -> dict[str, float]:
        """Return the settings that affect the validation score: all but those of the loss terms."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if name not in LOSS_TERM_SETTINGS}


LOSS_TERM_SETTINGS = frozenset(
    {
        "l1_weight",
        "ssim_weight",
        "ssim_sigma_voxels",
        "ssim_flat_variance",
        "quantile_weight",
        "low_field_weight",
        "tissue_weight",
        "mask_weight",
    }
)


class CascadeRecipe(Recipe, frozen=True):
    network: CascadeConfig = CascadeConfig()
    data: DataConfig = field(default_factory=DataConfig)
    loss: LossConfig = LossConfig()
    resize_start: bool = False  # keep `network` with a start model, and copy the weights that fit


def restrict_to_scanner(recipe: CascadeRecipe, scanner: ScannerProfile) -> CascadeRecipe:
    """Return `recipe` with only `scanner`, and with the contrasts and sampling that its profile states."""
    data = replace(recipe.data, scanners={OWN_PROFILE_NAME: 1.0}, profiles={OWN_PROFILE_NAME: scanner})
    if scanner.contrasts:
        data = replace(data, contrasts=dict.fromkeys(scanner.contrasts, 1.0))
    if scanner.sampling:
        data = replace(
            data,
            patterns=dict.fromkeys(scanner.sampling.patterns, 1.0),
            sampling_fraction=scanner.sampling.sampling_fraction,
            kspace_probability=scanner.sampling.kspace_probability,
            multicoil_probability=0.0,
        )
    return replace(recipe, data=data)
