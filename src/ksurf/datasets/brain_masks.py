"""Recognizing mask files by name, and finding the brain mask and lesion mask files of an image."""

import re
from pathlib import Path
from typing import NamedTuple

from ksurf.core.errors import KsurfError

NIFTI_SUFFIX = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
# Any mask or label map. The value of a BIDS entity, as in `acq-mask_T1w`, is not matched.
MASK_STEM = re.compile(r"(mask|_dseg|_probseg)$|(^|[_. ])(brain-?|lesion-?)?mask\d*[_. -]", re.IGNORECASE)
MASK_NAME = re.compile(
    r"((?P<prefix>.+?)[_. -])??((desc|label)-)?(?P<region>brain|lesion)[_-]?mask\.nii(?P<gzip>\.gz)?", re.IGNORECASE
)
CONTRAST_SUFFIX = re.compile(r"(^|[_. -])((T1|T2|T2star|PD)(w|map)?|FLAIR|PDT2|UNIT1|MPRAGE)$", re.IGNORECASE)
# The ways in which a mask's name can match an image's, in increasing specificity.
BIDS_ENTITY_MATCH = 1
STEM_WITHOUT_CONTRAST_MATCH = 2
WHOLE_STEM_MATCH = 3


class _Candidate(NamedTuple):
    """A matching mask file. The greatest candidate is the best."""

    rank: tuple[int, int, bool]  # the specificity, then whether the letter case also matches
    is_compressed: bool
    path: Path
    prefix: str


def is_mask_name(path: Path) -> bool:
    return bool(MASK_STEM.search(NIFTI_SUFFIX.sub("", path.name)))


def find_brain_mask(image_path: Path) -> Path | None:
    """Return the most specifically named brain mask in the directory of `image_path`, in any letter case."""
    return _find_mask(image_path, "brain")


def find_lesion_mask(image_path: Path) -> Path | None:
    """Return the lesion mask of `image_path`, by the rules of `find_brain_mask`."""
    return _find_mask(image_path, "lesion")


def list_subject_files(image_path: Path) -> list[Path]:
    """Return `image_path`, then its brain mask and its lesion mask if it has them."""
    return [path for path in (image_path, find_brain_mask(image_path), find_lesion_mask(image_path)) if path]


def _find_mask(image_path: Path, region: str) -> Path | None:
    stem = NIFTI_SUFFIX.sub("", image_path.name)
    candidates = []
    for path in image_path.parent.glob("*mask.nii*", case_sensitive=False):
        match = MASK_NAME.fullmatch(path.name)
        if not match or match["region"].lower() != region or path.name == image_path.name:
            continue
        prefix = match["prefix"] or ""
        if specificity := _get_specificity(prefix.casefold(), stem.casefold(), path.name.casefold()):
            is_same_case = all(token in stem for token in prefix.split("_"))
            candidates.append(_Candidate((*specificity, is_same_case), bool(match["gzip"]), path, prefix.casefold()))
    if not candidates:
        return None
    best = max(candidates)
    for candidate in candidates:
        if candidate.rank == best.rank and candidate.prefix != best.prefix:
            raise KsurfError(
                f"{image_path}: both {best.path.name} and {candidate.path.name} could be the {region} mask. "
                f"Rename the right one to {stem}_{region}mask.nii[.gz]."
            )
    return best.path


def _get_specificity(mask_prefix: str, image_stem: str, mask_name: str) -> tuple[int, int] | None:
    """Return the type of match and the number of matching BIDS entities, or None. All names are case-folded."""
    if mask_prefix == image_stem or mask_name.startswith(f"{image_stem}_mask."):  # FSL: X_brain, X_brain_mask
        return WHOLE_STEM_MATCH, 0
    if mask_prefix == CONTRAST_SUFFIX.sub("", image_stem):
        return STEM_WITHOUT_CONTRAST_MATCH, 0
    if not (mask_prefix.startswith("sub-") and image_stem.startswith("sub-")):
        return None
    mask_entities = set(mask_prefix.split("_"))
    image_entities = set(image_stem.split("_"))
    has_other_space = any(entity.startswith("space-") for entity in image_entities - mask_entities)
    if has_other_space or not mask_entities <= image_entities:
        return None
    return BIDS_ENTITY_MATCH, len(mask_entities)
