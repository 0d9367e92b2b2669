"""Hashes that identify a run's inputs, its settings and its validation score.

Data is identified by content, never by path or name. The keys of an identity are stored in run records.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from isal import igzip

from ksurf.core.errors import prefix_errors, wrap_parser_errors
from ksurf.datasets.brain_masks import find_brain_mask, find_lesion_mask
from ksurf.datasets.names import get_file_contrast
from ksurf.methods.manifest import MIGRATED_MODEL_HASHES
from ksurf.outputs.identity import compute_digest, get_scan_content
from ksurf.scans.scan import Scan
from ksurf.training.config import VERSION_1_ADAMW_NAME, Recipe
from ksurf.training.run_directory import DIGEST_PREFIX, Identity

# A resumed run may change these: they set how long it trains and how often it saves.
BUDGET_SETTINGS = frozenset(
    {"optimisation.steps", "optimisation.minutes", "optimisation.checkpoint_minutes", "data.epochs", "data.members"}
)
TRAINING_DATA_KEY = "training data"
MEMBER_SCAN_COUNT_KEY = "number of training scans of the first network"
ALL_CONTRASTS_KEY = "use of T2w and FLAIR scans"
CALIBRATION_DATA_KEY = "calibration data"
CALIBRATION_SCAN_COUNT_KEY = "number of calibration scans"

# ksurf 0.2.0 stored this number instead of a hash. Only its scores of the patch networks are still comparable.
LEGACY_SCORE_ID = 4
LEGACY_METRIC = "patch_psnr"


class ScoreDefinition(msgspec.Struct, frozen=True):
    """What determines a validation score: the metric, its voxel weights and the settings of the validation set."""

    metric: str
    voxel_weights: dict[str, float] = {}
    data_settings: Identity = {}

    def compute_hash(self) -> str:
        return DIGEST_PREFIX + hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()

    def is_comparable(self, score_id: int | str) -> bool:
        """Return whether a score that a checkpoint stores with `score_id` has this definition."""
        if score_id == LEGACY_SCORE_ID:  # the run's identity has already matched the data settings
            return self.metric == LEGACY_METRIC
        return score_id == self.compute_hash()


def identify_recipe(recipe: Recipe, *, include_budget: bool = False) -> Identity:
    """Return the settings by their dotted TOML keys."""
    settings: Identity = {}
    for name, value in msgspec.json.decode(msgspec.json.encode(recipe)).items():
        if isinstance(value, dict):
            settings |= {f"{name}.{key}": item for key, item in value.items()}
        elif name != "format_version":
            settings[name] = value
    return {name: value for name, value in settings.items() if include_budget or name not in BUDGET_SETTINGS}


def identify_data_settings(recipe: Recipe) -> Identity:
    """Return the settings from which the training and validation examples are simulated."""
    settings = identify_recipe(recipe)
    return {key: settings[key] for key in settings if key.startswith("data.") or key == "network.voxel_mm"}


def migrate_identity(identity: Identity) -> Identity:
    """Return a recorded `identity` with the optimizer names and model hashes of the current format versions."""
    model_digests = {DIGEST_PREFIX + old: DIGEST_PREFIX + new for old, new in MIGRATED_MODEL_HASHES.items()}
    migrated = dict(identity)
    for key, value in identity.items():
        if key.endswith("optimisation.optimiser") and value == VERSION_1_ADAMW_NAME:
            migrated[key] = "adamw"
        elif isinstance(value, str) and value in model_digests:
            migrated[key] = model_digests[value]
    return migrated


def hash_values(values: Iterable[Any]) -> str:
    """Hash arrays by their bytes, and other values by their `ascii` form."""
    return DIGEST_PREFIX + compute_digest(values)


def hash_scan(scan: Scan) -> str:
    return hash_values(get_scan_content(scan))


def hash_subjects(groups: Iterable[Iterable[Path]]) -> str:
    """Hash images with their masks. The order of the groups matters, but not the order within a group."""
    return hash_values(sorted(map(_hash_image_and_masks, group)) for group in groups)


def _hash_image_and_masks(image_path: Path) -> list[str]:
    """Return the hashes of the image and its masks. A contrast other than T1w and a lesion mask are labeled."""
    hashes = [_hash_nifti(path) for path in (image_path, find_brain_mask(image_path)) if path]
    if lesion_mask_path := find_lesion_mask(image_path):
        hashes.append(f"lesion mask {_hash_nifti(lesion_mask_path)}")
    contrast = get_file_contrast(image_path)
    return hashes if contrast == "T1w" else [*hashes, contrast]


def _hash_nifti(path: Path) -> str:
    """Hash the uncompressed bytes, as a gzip header holds a file name and a time."""
    open_file = igzip.open if path.suffix.lower() == ".gz" else open
    with prefix_errors(path), wrap_parser_errors("NIfTI"), open_file(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
