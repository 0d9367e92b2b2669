"""The method registry: one `MethodSpec` for each reconstruction method.

Importing this module does not import PyTorch. A spec names its classes and functions by "module:attribute"
references, which are resolved on first use.
"""

from __future__ import annotations

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from ksurf.core.enhance_options import DEFAULT_OPTIONS, EnhanceOptions
from ksurf.core.errors import KsurfError

if TYPE_CHECKING:
    import torch

    from ksurf.methods.model_io import Model
    from ksurf.methods.reconstruction import Reconstruction
    from ksurf.scans.scan import Scan

DEFAULT_METHOD = "cascade"

RecipeKind = Literal["cascade", "paper"]
TrainerKind = Literal["cascade", "patch_ensemble", "parameter_search", "calibration_only"]
RegularizationWeight = Annotated[float, msgspec.Meta(ge=0, le=10)]


class GridConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Configuration of a method without a network: the isotropic output voxel size."""

    voxel_mm: Annotated[float, msgspec.Meta(ge=0.3, le=4)] = 1.0


class LrtvConfig(GridConfig, frozen=True):
    """Adds the weights of the total variation (`tv`) and nuclear norm (`rank`) penalties."""

    tv: RegularizationWeight = 0.0
    rank: RegularizationWeight = 0.0


@dataclass(frozen=True, kw_only=True)
class MethodSpec:
    """How a method is configured, built, run and trained. References are relative to `ksurf.methods`."""

    name: str
    description: str
    config_reference: str
    reconstruct_reference: str
    network_reference: str | None = None
    recipe_kind: RecipeKind = "paper"
    trainer: TrainerKind
    predicts_uncertainty: bool = False  # if false, calibration fits the error model of `error_model.py`

    @property
    def config_type(self) -> type[msgspec.Struct]:
        """The type of the `network` table in this method's model.json."""
        return _resolve_reference(self.config_reference)

    @property
    def has_network(self) -> bool:
        return self.network_reference is not None

    def build_network(self, config: msgspec.Struct) -> Any:
        """Return a newly initialized network: a `Cascade` or a `PatchNetwork`."""
        if self.network_reference is None:
            raise TypeError(f"method {self.name!r} has no network")
        return _resolve_reference(self.network_reference)(config)

    def reconstruct_scan(
        self, scan: Scan, model: Model, device: torch.device, options: EnhanceOptions
    ) -> Reconstruction:
        return _resolve_reference(self.reconstruct_reference)(scan, model, device, options)


def _resolve_reference(reference: str) -> Any:
    return resolve_name(f"ksurf.methods.{reference}")


def _create_patch_based_spec(name: str, builder_name: str, description: str) -> MethodSpec:
    return MethodSpec(
        name=name,
        description=description,
        config_reference="patch_based.networks:PatchNetworkConfig",
        reconstruct_reference="patch_based.method:reconstruct_patch_based",
        network_reference=f"patch_based.networks:{builder_name}",
        trainer="patch_ensemble",
    )


_SPECS = (
    MethodSpec(
        name="cascade",
        description="unrolled reconstruction with data consistency, then a super-resolution U-Net",
        config_reference="cascade.network:CascadeConfig",
        reconstruct_reference="cascade.method:reconstruct_cascade",
        network_reference="cascade.network:Cascade",
        recipe_kind="cascade",
        trainer="cascade",
        predicts_uncertainty=True,
    ),
    _create_patch_based_spec("ksurf", "build_ksurf", "the paper's 3D U-Net on the k-space of image patches"),
    _create_patch_based_spec("siqt", "build_siqt", "the same 3D U-Net on image patches"),
    _create_patch_based_spec("espcn", "build_espcn", "3D sub-pixel convolutional network"),
    _create_patch_based_spec("iso-unet", "build_iso_unet", "isotropic 3D U-Net with batch normalization"),
    _create_patch_based_spec("sr-unet", "build_sr_unet", "3D super-resolution U-Net on thick slices"),
    MethodSpec(
        name="zero-filled",
        description="zero-filled reconstruction and interpolation, with no prior",
        config_reference="registry:GridConfig",
        reconstruct_reference="zero_filled:reconstruct_zero_filled",
        trainer="calibration_only",
    ),
    MethodSpec(
        name="lrtv",
        description="super-resolution with low-rank and total variation regularization",
        config_reference="registry:LrtvConfig",
        reconstruct_reference="lrtv:reconstruct_lrtv",
        trainer="parameter_search",
    ),
)
METHOD_SPECS = {spec.name: spec for spec in _SPECS}


def parse_method_name(text: str) -> str:
    """Return the key of `METHOD_SPECS` that `text` names, ignoring case and "_" for "-"."""
    name = text.strip().lower().replace("_", "-")
    if name not in METHOD_SPECS:
        raise KsurfError(f"this version has no method {text!r}. Choose from: {', '.join(METHOD_SPECS)}.")
    return name


def check_options(model: Model, options: EnhanceOptions) -> None:
    """Raise `KsurfError` if `model` does not support `options`. A method without a network never changes contrast."""
    spec = METHOD_SPECS[model.manifest.method]
    if options.keep_contrast and spec.has_network and spec.name != DEFAULT_METHOD:
        raise KsurfError(
            f"the method {spec.name} does not support `keep_contrast=True`. Leave that out, or use the cascade."
        )


def reconstruct_scan(
    scan: Scan, model: Model, device: torch.device, options: EnhanceOptions = DEFAULT_OPTIONS
) -> Reconstruction:
    """Run the method that `model` is for."""
    check_options(model, options)
    return METHOD_SPECS[model.manifest.method].reconstruct_scan(scan, model, device, options)
