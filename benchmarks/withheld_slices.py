"""A score that needs no reference: predict every second slice of a real scan from the others."""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.interpolate import CubicSpline

import ksurf
from benchmarks.common import segment_deep_head
from benchmarks.tables import print_header, print_row
from ksurf.core.geometry import AxisTransform
from ksurf.io.paths import get_stem
from ksurf.metrics.image_quality import compute_psnr
from ksurf.operators.resampling import compute_centered_positions, resample_volume
from ksurf.operators.slice_profile import apply_slice_profile

PROFILE_WIDTHS = (0.8, 1.0, 1.2, 1.4, 1.6, 1.8)  # full widths at half maximum, over the slice spacing


def predict_withheld_slices(
    image: ksurf.Volume, scan: ksurf.Scan, model: ksurf.Model, first_kept: int, mask: np.ndarray
) -> np.ndarray:
    """Return three predictions (3, x, y, withheld slice) from every second slice.

    They are cubic interpolation, ksurf's result resampled to the scan's grid, and that result seen through the
    Gaussian slice profile that best reproduces the kept slices in `mask`.
    """
    indices = np.arange(image.shape[2])
    kept, withheld = indices[first_kept::2], indices[1 - first_kept :: 2]
    stack_to_image = np.diag([1.0, 1, 2, 1])
    stack_to_image[2, 3] = first_kept
    *pixel_mm, spacing_mm = image.grid.voxel_mm.tolist()
    half_scan = ksurf.from_array(
        image.data[..., kept],
        affine=image.affine @ stack_to_image,
        thickness=scan.thickness_mm or spacing_mm,
        contrast=scan.contrast,
    )
    enhanced = ksurf.enhance(half_scan, model=model, keep_contrast=True).enhanced
    planes = torch.as_tensor(resample_volume(enhanced, image.grid.with_voxel_size([*pixel_mm, 1])).data)
    centers = compute_centered_positions(planes.shape[2], len(indices), spacing_mm)
    rescanned = min(
        (apply_slice_profile(planes, centers, width * spacing_mm).numpy() for width in PROFILE_WIDTHS),
        key=lambda slices: np.square((slices - image.data) * mask)[..., kept].sum(),
    )
    cubic = CubicSpline(kept, image.data[..., kept], axis=2)(indices)
    return np.stack([cubic, resample_volume(enhanced, image.grid).data, rescanned])[..., withheld]


def score_scan(path: Path, model: ksurf.Model) -> list[float]:
    """Return the PSNR of each prediction deep inside the head, without the first and the last slice."""
    scan = ksurf.read(path)
    image = scan.compute_zero_filled().reorient(AxisTransform.slices_last(scan.grid))
    brain_mask = segment_deep_head(image.data, image.grid.voxel_mm[:2])
    brain_mask[..., [0, -1]] = False
    predictions = np.empty((3, *image.shape))
    for first_kept in (0, 1):
        predictions[..., 1 - first_kept :: 2] = predict_withheld_slices(image, scan, model, first_kept, brain_mask)
    return [compute_psnr(prediction, image.data, brain_mask) for prediction in predictions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, nargs="+", help="low-field images")
    parser.add_argument("--model", type=Path, help="a model directory, instead of the shipped cascade")
    arguments = parser.parse_args()
    model = ksurf.load_model(arguments.model)
    print_header("scan", "cubic interpolation (dB)", "ksurf, resampled (dB)", "ksurf, fitted slice profile (dB)")
    for path in arguments.scans:
        print_row(get_stem(path), *score_scan(path, model))


if __name__ == "__main__":
    main()
