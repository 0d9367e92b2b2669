"""A simulated scan with its high-field reference, and the output files that it is saved as."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ksurf.core.errors import KsurfError
from ksurf.core.geometry import Volume, format_dimensions
from ksurf.io.paths import get_stem
from ksurf.io.writers.nifti import SIMULATED_SCAN_DESCRIPTION, write_volume
from ksurf.io.writers.npz import write_npz
from ksurf.outputs.identity import SourceIdentity, compute_digest, resolve_location
from ksurf.scans.scan import Scan
from ksurf.simulation.files import create_simulation_output_set, describe_geometry, get_session_role, resolve_scan_path


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """The result of `simulate`. White matter, or the most common tissue of a real T2w or FLAIR, is near 1.

    Attributes
    ----------
    scans
        The noisy, undersampled k-space of each plane, of shape (coil, x, y, slice).
    images
        The same scans as zero-filled magnitude images, of shape (1, x, y, slice).
    truth
        The high-field reference that the first scan should be enhanced to.
    brain
        The brain mask on the grid of `truth`, as 0 and 1.
    lesions
        Each voxel's lesion fraction on the grid of `truth`, from 0 to 1. It includes the subject's own lesion mask.
    settings
        The options and the sampled acquisition parameters, with the keys of NAME_simulation.json.
    """

    scans: tuple[Scan, ...]
    images: tuple[Scan, ...]
    truth: Volume
    brain: Volume
    lesions: Volume
    settings: dict[str, Any]

    @property
    def scan(self) -> Scan:
        """The first of `scans`, and the only one unless `planes` named several."""
        return self.scans[0]

    @property
    def image(self) -> Scan:
        """The first of `images`."""
        return self.images[0]

    def __repr__(self) -> str:
        grid = self.scan.grid
        settings = self.settings
        return (
            f"<Simulation: {self.scan.contrast or settings['contrast']}, {format_dimensions(grid.shape)} voxels of "
            f"{format_dimensions(grid.voxel_mm)} mm, {len(self.scan.data)} coil(s), "
            f"{settings['pattern']} {settings['rate']:.0%}, seed {settings['seed']}>"
        )

    def save(self, output: str | Path, *, force: bool = False) -> Path:
        """Write the scan, with the reference, the brain and lesion masks, and NAME_simulation.json.

        Several formats of one simulation can be saved under one NAME. Any other simulation of the same subject
        replaces them all. The further scans of a session are NAME_scan2, NAME_scan3 and so on, in one format.

        Parameters
        ----------
        output
            NAME.npz, NAME.h5 or NAME.mrd (ISMRMRD), or NAME.cfl (BART) for k-space; NAME.nii or NAME.nii.gz for the
            magnitude image; or a directory, which gets STEM_lowfield.npz.
        force
            Also replace a simulation of another subject.

        Returns
        -------
        Path
            The scan's path.

        Raises
        ------
        KsurfError
            If `output` has the suffix of another format, or an existing file may not be replaced.
        """
        path = resolve_scan_path(Path(output), self.scan.source.stem)
        output_set = create_simulation_output_set(path, self._identify_subject(), self.scan.source.paths, force=force)
        fingerprint = compute_digest([self.settings, self.scan.data, self.truth.data])
        requested_role = next(role for role, name in output_set.names.items() if name == path.name)
        roles = {requested_role}
        if len(self.scans) == 1:
            roles |= output_set.get_current_roles(fingerprint)
        elif requested_role == "bart":
            raise KsurfError(
                f"{path}: a .cfl file has no geometry, which a session needs. End the name in .npz or .h5."
            )
        record = self.settings | describe_geometry(self.scan) | {"fingerprint": fingerprint}
        with output_set.stage_files(record) as staging_directory:
            paths = {role: staging_directory / name for role, name in output_set.names.items()}
            for index, role in product(range(len(self.scans)), roles):
                self._write_scan(index, role, paths[get_session_role(role, index)])
            write_volume(self.truth, paths["truth"], "ksurf: truth of a simulated scan")
            write_volume(self.brain, paths["brain_mask"])
            if self.lesions.data.any():
                write_volume(self.lesions, paths["lesion_mask"])
        return path

    def _identify_subject(self) -> SourceIdentity:
        inputs = self.scan.source.paths
        content = compute_digest([self.brain.data, self.truth.affine, self.truth.data])
        return SourceIdentity(content, resolve_location(inputs[0]) if inputs else None)

    def _write_scan(self, index: int, role: str, path: Path) -> None:
        scan = self.scans[index]
        if role == "kspace":
            write_npz(scan, path)
        elif role in ("image", "uncompressed_image"):
            description = ", ".join(filter(None, [SIMULATED_SCAN_DESCRIPTION, scan.contrast]))
            write_volume(self.images[index].compute_zero_filled(), path, description)
        elif role in ("ismrmrd", "ismrmrd_mrd"):
            from ksurf.io.writers.ismrmrd import write_ismrmrd  # h5py is slow to import

            write_ismrmrd(scan, path)
        elif role == "bart":
            from ksurf.io.writers.bart import write_bart

            # The writer always uses a lowercase suffix.
            written_path = path.with_name(f"{get_stem(path)}.cfl")
            write_bart(scan, written_path)
            written_path.replace(path)
