"""Rigid registration of two volumes by their correlation, with SimpleITK."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
import torch
from nibabel.affines import apply_affine, from_matvec

from ksurf.core.geometry import Grid, Volume

SAMPLE_COUNT = 8_000
SAMPLING_SEED = 1
MAX_ITERATIONS = 100
MIN_STEP_FRACTION = 0.02  # of the first step
STEP_RELAXATION = 0.6  # the factor on the step after each reversal of the gradient
MIN_RADIUS_MM = 20.0
ALL_PARAMETERS = (True,) * 6


def register_rigidly(
    fixed: Volume,
    moving: Volume,
    mask: np.ndarray,
    initial_transform: np.ndarray,
    step_mm: float,
    is_free: Sequence[bool] = ALL_PARAMETERS,
) -> tuple[np.ndarray, float]:
    """Return the matrix (4, 4) from the world space of `fixed` to that of `moving`, and the correlation in `mask`.

    The search starts at `initial_transform`, with steps of `step_mm`. `is_free` selects among the rotations about
    x, y and z and the translations along them. If the volumes do not overlap, the correlation is 0.
    """
    center, radius_mm = _compute_center_and_radius(fixed, mask)
    # ITK limits the norm of a step over all parameters. In these coordinates, a radian and a unit length are alike.
    to_world = from_matvec(radius_mm * np.eye(3), center)
    fixed_affine, moving_affine = (
        np.linalg.solve(to_world, affine)
        for affine in (fixed.affine, np.linalg.solve(initial_transform, moving.affine))
    )
    increment = sitk.Euler3DTransform()
    step = step_mm / radius_mm
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfThreads(torch.get_num_threads())
    method.SetNumberOfWorkUnits(torch.get_num_threads())
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(_convert_to_image(mask.astype(np.uint8), fixed_affine))
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1.0, SAMPLE_COUNT / mask.size), SAMPLING_SEED)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(
        step, MIN_STEP_FRACTION * step, MAX_ITERATIONS, STEP_RELAXATION, gradientMagnitudeTolerance=1e-12
    )
    method.SetOptimizerWeights([float(value) for value in is_free])
    method.SetInitialTransform(increment)
    sitk.ProcessObject.GlobalWarningDisplayOff()  # ITK would print to stderr when the volumes do not overlap
    method.Execute(
        _convert_to_image(fixed.data.astype(np.float32), fixed_affine),
        _convert_to_image(moving.data.astype(np.float32), moving_affine),
    )
    matrix = from_matvec(np.reshape(increment.GetMatrix(), (3, 3)), increment.GetTranslation())
    transform = initial_transform @ to_world @ matrix @ np.linalg.inv(to_world)
    return transform, float(np.sqrt(max(0, -method.GetMetricValue())))  # the metric is minus its square


def measure_rotation_degrees(transform: np.ndarray) -> float:
    return float(np.degrees(np.arccos(np.clip((np.trace(transform[:3, :3]) - 1) / 2, -1, 1))))


def _compute_center_and_radius(fixed: Volume, mask: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the centroid of `mask`, and the translation that changes `fixed` as much as a rotation by one radian.

    A head is nearly round, so a rotation changes its image far less than the size of the head suggests.
    """
    flat_indices = np.flatnonzero(mask)
    indices = np.column_stack(np.unravel_index(flat_indices[:: 1 + len(flat_indices) // SAMPLE_COUNT], mask.shape))
    differences = [
        fixed.data[*np.minimum(indices + step, np.subtract(mask.shape, 1)).T] - fixed.data[*(indices - step).clip(0).T]
        for step in np.eye(3, dtype=int)
    ]
    gradients = np.column_stack(differences) @ np.linalg.inv(fixed.affine[:3, :3])
    points = apply_affine(fixed.affine, indices)
    center = points.mean(0)
    ratio = np.square(np.cross(points - center, gradients)).mean() / (np.square(gradients).mean() or 1)
    return center, max(MIN_RADIUS_MM, float(np.sqrt(ratio)))


def _convert_to_image(data: np.ndarray, affine: np.ndarray) -> sitk.Image:
    grid = Grid(data.shape, affine)
    image = sitk.GetImageFromArray(data.T)
    image.SetSpacing(grid.voxel_mm.tolist())
    image.SetDirection(grid.directions.ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    return image
