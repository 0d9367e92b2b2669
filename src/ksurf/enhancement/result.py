"""The `Result` of an enhancement: its volumes and provenance."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ksurf.core.geometry import Grid, Volume, format_dimensions
from ksurf.core.provenance import Provenance
from ksurf.enhancement.checks import find_volumetry_warning
from ksurf.enhancement.naming import check_output_directory, get_result_names, select_roles
from ksurf.enhancement.result_ownership import create_result_set, write_scan_png
from ksurf.enhancement.result_writer import write_result
from ksurf.io.writers.nifti import DESCRIPTIONS
from ksurf.methods.manifest import VolumeError
from ksurf.methods.tissue_map import TissueMap
from ksurf.methods.volumetry import estimate_volumes, name_volumes
from ksurf.outputs.records import RECORD_ROLE
from ksurf.repair.centering import undo_centering
from ksurf.reporting.preview import draw_preview, encode_png
from ksurf.scans.scan import Scan


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """An enhanced scan, as `enhance` returns it. All values are in the input's intensity units.

    Attributes
    ----------
    enhanced : Volume
        The high-field-like image, on the output grid.
    uncertainty : Volume
        Its standard deviation, on the same grid. It is calibrated so that 1.645 standard deviations either way
        contain the reference value in 90% of brain voxels.
    plain : Volume
        The input image, or the zero-filled root sum of squares of k-space, on the acquired grid, after repairs.
    measured : Volume
        The data-consistent image: `plain` with the missing k-space samples predicted.
    complete_kspace : callable or None
        Computes `kspace` in the shape of ``scan.data``. None unless the input is Cartesian k-space.
    variance : Volume or None
        The variance among an ensemble's members, in squared units, on the output grid: the kSURF paper's
        uncertainty map. None unless the model is an ensemble.
    tissues : TissueMap or None
        The predicted tissue fractions, on a grid of their own. None unless the method is the cascade.
    volume_errors : dict or None
        The calibration of `volumes_ml`. None if the model has none.
    scan : Scan
        The input, before repairs. For a fused result, the first input.
    other_scans : tuple of Scan
        The further inputs of a fused result, also those that were left out.
    metadata : Provenance
        The typed form of `provenance`.
    target_grid : Grid or None
        The grid that `like` requested.
    target_grid_path : pathlib.Path or None
        The file that `target_grid` was read from.
    """

    enhanced: Volume
    uncertainty: Volume
    plain: Volume
    measured: Volume
    complete_kspace: Callable[[], np.ndarray] | None
    variance: Volume | None
    scan: Scan
    metadata: Provenance
    tissues: TissueMap | None = None
    volume_errors: Mapping[str, VolumeError] | None = None
    other_scans: tuple[Scan, ...] = ()
    target_grid: Grid | None = None
    target_grid_path: Path | None = None

    @cached_property
    def brain_mask(self) -> Volume | None:
        """The model's brain mask on the output grid, CSF included, as 0 and 1; None without `tissues`."""
        if self.tissues is None:
            return None
        mask = self.tissues.compute_brain_mask(self.enhanced.grid)
        return replace(self.enhanced, data=mask.astype(np.uint8), description="")

    @cached_property
    def segmentation(self) -> Volume | None:
        """The label map on the output grid; None without `tissues`.

        The labels are 0 for background, 1 for CSF, 2 for gray matter, 3 for white matter and 4 for the lateral
        ventricles.
        """
        if self.tissues is None:
            return None
        labels = self.tissues.compute_labels(self.enhanced.grid)
        return replace(self.enhanced, data=labels, description=DESCRIPTIONS["segmentation"])

    @cached_property
    def volumes_ml(self) -> dict[str, dict[str, float]] | None:
        """The volumes of "brain", "grey_matter", "white_matter", "csf" and "lateral_ventricles" in ml.

        Each has a "value", and the "low" and "high" limits of its 90% interval. They are None if the scan does not
        show a whole brain, or if the model has no `volume_errors`.
        """
        if self.tissues is None or self.volume_errors is None or find_volumetry_warning(self.metadata):
            return None
        return msgspec.to_builtins(estimate_volumes(name_volumes(self.tissues.measure_volumes()), self.volume_errors))

    @cached_property
    def kspace(self) -> np.ndarray | None:
        """The completed k-space in the shape of the input array, computed on first use; None unless it is Cartesian."""
        if self.complete_kspace is None:
            return None
        kspace = undo_centering(self.complete_kspace(), self.scan.fourier, self.metadata.repairs)
        return kspace if self.scan.source.layout is None else self.scan.source.layout.to_stored(kspace)

    @property
    def provenance(self) -> dict[str, Any]:
        """A copy of the provenance as plain data, with the keys of the saved JSON file."""
        return msgspec.to_builtins(self.metadata)

    @property
    def warnings(self) -> list[str]:
        """The messages of all warnings. ``provenance["diagnostics"]`` also has their codes."""
        return list(self.metadata.warnings)

    @property
    def repairs(self) -> list[str]:
        """The messages of all repairs. ``provenance["repairs"]`` also has their codes and details."""
        return [repair.message for repair in self.metadata.repairs]

    def save(
        self,
        folder: str | Path,
        stem: str | None = None,
        *,
        kspace: bool = False,
        dicom: bool = False,
        report: bool = False,
        variance: bool = False,
        segment: bool = False,
        force: bool = False,
        protect: Iterable[Path] = (),
    ) -> list[Path]:
        """Write the files that `ksurf enhance` writes, either all of them or none.

        An earlier result of the same source is replaced. The scan's own files, and files that ksurf did not write,
        never are. To write one image under a name of your choice, use ``result.enhanced.save(path)``.

        Parameters
        ----------
        folder : path
            The output directory, which is created if necessary.
        stem : str, optional
            The prefix of the file names. Defaults to the input's name without its suffix.
        kspace : bool
            Also write the completed k-space.
        dicom : bool
            Also write derived DICOM series.
        report : bool
            Also write a self-contained HTML report.
        variance : bool
            Also write the ensemble variance.
        segment : bool
            Also write `segmentation`, add `volumes_ml` to the record, and outline the brain in the preview.
        force : bool
            Also replace ksurf's result for another source.
        protect : iterable of pathlib.Path
            Further files that must not be replaced.

        Returns
        -------
        list of pathlib.Path
            The files and DICOM directories that were written, sorted.

        Raises
        ------
        KsurfError
            If `folder` is named like an image file or is not writable, a file may not be replaced, or the result
            has no k-space, variance or volumes to write.
        """
        directory = Path(folder)
        check_output_directory(directory)
        source = self.scan.source
        names = get_result_names(stem) if stem else get_result_names(source.stem, source.selection)
        protected_paths = [*protect, *(path for scan in self.other_scans for path in scan.source.paths)]
        if self.target_grid_path is not None:
            protected_paths.append(self.target_grid_path)
        result_set = create_result_set(self.scan, directory, names, force=force, protected_paths=protected_paths)
        roles = select_roles(kspace=kspace, dicom=dicom, report=report, variance=variance, segment=segment)
        record = write_result(self, result_set, roles, sidecars={})
        return sorted(result_set.get_path(role) for role in (RECORD_ROLE, *record.checksums))

    def draw(self, path: str | Path, reference: Volume | None = None, *, force: bool = False) -> None:
        """Write the preview that `render_png` returns.

        Parameters
        ----------
        path : path
            A file name that ends in .png.
        reference : Volume, optional
            A reference image in the scan's world space and intensity units, to show as a further column.
        force : bool
            Also replace ksurf's preview of another source.

        Raises
        ------
        KsurfError
            If `path` has another suffix, or is a file that may not be replaced.
        """
        write_scan_png(self.scan, self.render_png(reference), Path(path), force=force)

    def render_png(self, reference: Volume | None = None, *, outline: bool = False) -> bytes:
        """Render the scan, the result and the uncertainty in three orthogonal planes.

        Parameters
        ----------
        reference : Volume, optional
            A reference image in the scan's world space and intensity units, to show as a further column.
        outline : bool
            Outline the brain and the lateral ventricles of `segmentation` on the result.

        Returns
        -------
        bytes
            The content of a PNG file. The patient's left is on the left.
        """
        images = {"scan": self.plain, "result": self.enhanced}
        if reference is not None:
            images["reference"] = reference
        notes = []
        if self.warnings:
            notes.append(f"{len(self.warnings)} warning(s): see the JSON record.")
        if self.metadata.input.orientation_source == "axes":
            notes.append("The orientation is from the given axes, not from a header.")
        preview = draw_preview(
            images,
            self.metadata.output.intensity_scale,
            oriented=self.scan.oriented,
            uncertainty=self.uncertainty,
            label_maps={"result": self.segmentation} if outline and self.segmentation is not None else None,
            notes=notes,
        )
        return encode_png(preview)

    def _repr_png_(self) -> bytes:
        return self.render_png()

    def __repr__(self) -> str:
        output = self.metadata.output
        return (
            f"<Result: {self.metadata.method}, {format_dimensions(output.shape)} voxels of "
            f"{format_dimensions(output.voxel_mm)} mm, {len(self.warnings)} warning(s)>"
        )
