"""A head phantom with a lesion, in T1w, T2w and FLAIR."""

from dataclasses import replace

import numpy as np
import torch

from ksurf import Volume
from tests import phantoms, writers

VOXEL_MM = 4
# The intensities of air, skull, CSF, gray matter, white matter and scalp.
INTENSITIES = {
    "T1w": (0, 8, 25, 66, 100, 120),
    "T2w": (0, 20, 900, 390, 300, 400),
    "FLAIR": (0, 1, 2, 12, 10, 11),
}
LESION_INTENSITIES = {"T1w": 66, "T2w": 600, "FLAIR": 17}  # in T1w, edema has the intensity of gray matter


def create_patient(contrast, seed=0):
    """Return the head, its brain mask and its lesion mask. The lesion is on the left."""
    volume, brain_mask = phantoms.create_head_phantom(VOXEL_MM, seed)
    lesion_mask = np.linalg.norm(phantoms.compute_world_coordinates(volume.grid) - (-16, 4, 0), axis=-1) < 14
    image = np.interp(volume.data, INTENSITIES["T1w"], INTENSITIES[contrast])
    image[lesion_mask] = LESION_INTENSITIES[contrast]
    return tuple(Volume(array.astype("f"), volume.affine) for array in (image, brain_mask, lesion_mask))


def write_patient(directory, name, contrast, seed=0):
    """Write the head and both masks, and return the head's path."""
    directory.mkdir(exist_ok=True)
    suffixes = (contrast, "brainmask", "lesionmask")
    for volume, suffix in zip(create_patient(contrast, seed), suffixes, strict=True):
        writers.write_nifti(volume, directory, f"{name}_{suffix}.nii.gz")
    return directory / f"{name}_{contrast}.nii.gz"


def add_reference_noise(subject):
    """Give Colin27, an average of 27 scans, the 3% noise of one, which the uncertainty is calibrated to include."""
    noise = torch.randn(subject.image.shape, generator=torch.Generator().manual_seed(0))
    return replace(subject, image=subject.image * (1 + 0.03 * noise))
