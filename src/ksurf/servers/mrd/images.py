"""A result as ISMRMRD image series: one image for each 1 mm slice, parallel to the acquired slices."""

from collections.abc import Iterator

import ismrmrd
import numpy as np
from nibabel.affines import apply_affine

from ksurf.core.geometry import AxisTransform
from ksurf.enhancement.result import Result
from ksurf.io.slice_stack import LPS_TO_RAS
from ksurf.reporting.display import compute_result_windows
from ksurf.servers.mrd.protocol import Stream

SERIES_NAMES = ("enhanced", "uncertainty")
COPIED_FIELDS = ("measurement_uid", "patient_table_position", "acquisition_time_stamp", "physiology_time_stamp")
MAX_INTEGER_VALUE = 4095  # consoles store 12 bits


def iterate_images(result: Result, stream: Stream, scan_index: int, *, as_integers: bool) -> Iterator[ismrmrd.Image]:
    """Yield the slices of the enhanced image, and then those of its uncertainty."""
    source = (
        stream.images[0][0]
        if not stream.samples
        else ismrmrd.AcquisitionHeader.from_buffer_copy(stream.acquisition_headers)
    )
    windows = compute_result_windows(result.plain, result.metadata.output.intensity_scale)
    scan_grid = result.scan.fov_grid
    for offset, name in enumerate(SERIES_NAMES):
        volume = getattr(result, name)
        volume = volume.reorient(AxisTransform.align_to(volume.grid, scan_grid.directions))
        affine = LPS_TO_RAS @ volume.affine
        # Zero vectors mean an unknown orientation.
        read_direction, phase_direction, slice_direction = (affine[:3, :3] / volume.grid.voxel_mm).T * volume.oriented
        slope = (float(volume.data.max()) / MAX_INTEGER_VALUE or 1.0) if as_integers else 1.0
        black, white = np.divide(windows[name], slope)
        caveat = "not for diagnosis" if volume.oriented else "ORIENTATION UNKNOWN"
        meta = {
            "DataRole": "Image",
            "ImageType": ["DERIVED", "SECONDARY", "OTHER", "SYNTHETIC", name.upper()],
            "ImageProcessingHistory": ["KSURF", name.upper()],
            "ImageComments": f"ksurf {name}, synthetic, {caveat}",
            "SeriesDescriptionAdditional": f"ksurf_{name}",
            "SequenceDescriptionAdditional": f"ksurf_{name}",
            "ImageRowDir": [f"{value:.8f}" for value in read_direction],
            "ImageColumnDir": [f"{value:.8f}" for value in phase_direction],
            "WindowCenter": f"{(black + white) / 2:.6g}",
            "WindowWidth": f"{white - black:.6g}",
            "RescaleSlope": f"{slope:.8g}",
            "Keep_image_geometry": 1,
        }
        nx, ny, _ = volume.shape
        for index, plane in enumerate(volume.data.T):
            pixels = np.rint(plane.clip(0) / slope).astype(np.uint16) if as_integers else plane.astype(np.float32)
            image = ismrmrd.Image.from_array(
                pixels,
                **{field: getattr(source, field) for field in COPIED_FIELDS},
                image_type=ismrmrd.IMTYPE_MAGNITUDE,
                image_series_index=len(SERIES_NAMES) * scan_index + offset + 1,
                image_index=index + 1,
                slice=index,
                field_of_view=(*volume.grid.fov_mm[:2], volume.grid.voxel_mm[2]),
                position=tuple(apply_affine(affine, ((nx - 1) / 2, (ny - 1) / 2, index))),
                read_dir=tuple(read_direction),
                phase_dir=tuple(phase_direction),
                slice_dir=tuple(slice_direction),
            )
            image.meta = ismrmrd.Meta(meta)
            yield image
