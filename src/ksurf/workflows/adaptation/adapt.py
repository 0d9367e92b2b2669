"""The `adapt` workflow: scanner profile estimation, then fine-tuning and uncertainty recalibration."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ksurf.core.contrasts import CONTRAST_NAMES
from ksurf.core.errors import KsurfError
from ksurf.core.serialization import encode_config
from ksurf.datasets.discovery import has_t2w_or_flair
from ksurf.datasets.names import get_file_contrast
from ksurf.datasets.splits import load_subjects, select_subjects, split_subjects
from ksurf.io.validation import check_slice_area
from ksurf.methods.manifest import MANIFEST_NAME, read_manifest
from ksurf.methods.model_io import Model, load_model, save_model
from ksurf.scans.scan import Scan
from ksurf.simulation.contrast import Weighting, parse_weighting
from ksurf.simulation.scanner_profile import ScannerProfile, load_scanner
from ksurf.training.identity import ALL_CONTRASTS_KEY, hash_scan, hash_subjects, hash_values
from ksurf.training.recipe import load_recipe
from ksurf.training.resuming import RECIPE_FILE, infer_legacy_record
from ksurf.training.run import find_start_manifest, load_start_model, train
from ksurf.training.run_directory import MODEL_LOCATIONS, RunDirectory, RunRecord, open_run_directory
from ksurf.workflows.adaptation.profile_estimation import estimate_profile

PROFILE_NAME = "scanner.toml"
RUN_DIRECTORY_NAME = "run"
SUBJECT_COUNT = 3  # of each contrast
TRAINING_OUTPUTS = (RUN_DIRECTORY_NAME, MANIFEST_NAME, "weights-[0-9]*.safetensors")


def adapt(
    scans: Sequence[Scan],
    highfield: str | Path,
    folder: str | Path,
    *,
    contrast: str | None = None,
    profile_only: bool = False,
    start: Model | str | Path = "shipped",
    recipe: str | Path = "adapt",
    minutes: float | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> Path:
    """Estimate a scanner profile from a few scans, then fine-tune and recalibrate a model on simulations with it.

    The model never trains on `scans`. Calling it again with the same inputs resumes the training.

    Parameters
    ----------
    scans
        About three scans from the scanner. If empty, the existing ``scanner.toml`` in `folder` is used as it is.
    highfield
        A directory of high-field T1w, T2w or FLAIR NIfTI files of at least two subjects. It needs T1w or each contrast
        of `scans`.
    folder
        The output directory, for ``scanner.toml``, the training run and the adapted model.
    contrast
        "T1w", "T2w" or "FLAIR"; by default detected from each scan's header, sidecar or name, or else from its CSF.
    profile_only
        Write the profile, and do not train.
    start
        The model to fine-tune: "shipped", a model, or its directory.
    recipe
        The name of a bundled recipe, or the path of a TOML file.
    minutes
        The training time; by default the recipe's.
    device
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    quiet
        Hide the progress bars.

    Returns
    -------
    Path
        The adapted model's directory or, with `profile_only`, the profile's path.

    Raises
    ------
    KsurfError
        If an input is invalid, or `folder` holds an adaptation with other inputs or a profile that `scans` do not give.
    """
    output_directory = Path(folder)
    profile_path = output_directory / PROFILE_NAME
    weighting = parse_weighting(contrast) if contrast else None
    _check_inputs(scans, profile_path)
    with open_run_directory(output_directory, "adapt", _infer_legacy_record) as directory:
        if not profile_only:
            directory.claim_outputs(TRAINING_OUTPUTS, {"start": find_start_manifest(start)})
            directory.check_unused(MODEL_LOCATIONS)
            start = load_start_model(start)
        if scans:
            _create_profile(directory, scans, Path(highfield), weighting)
        if profile_only:
            return profile_path
        directory.save_record({})
        model_directory = train(
            highfield,
            output_directory / RUN_DIRECTORY_NAME,
            recipe,
            scanner=profile_path,
            start=start,
            minutes=minutes,
            device=device,
            quiet=quiet,
        )
        save_model(load_model(model_directory), output_directory)
    return output_directory


def _check_inputs(scans: Sequence[Scan], profile_path: Path) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise KsurfError("adapt runs in one process. Under torchrun, use `ksurf train` with `scanner` and `start`.")
    if not scans and not profile_path.is_file():
        raise KsurfError(f"give a few of the scanner's scans, or put its profile at {profile_path}.")
    for scan in scans:
        check_slice_area(scan.fov_grid)


def _create_profile(
    directory: RunDirectory, scans: Sequence[Scan], highfield: Path, weighting: Weighting | None
) -> None:
    """Write the profile of `scans`. An existing profile is never replaced, and must be the one that they give."""
    profile_path = directory.path / PROFILE_NAME
    record = directory.record
    run_recipe_path = directory.path / RUN_DIRECTORY_NAME / RECIPE_FILE
    is_trained = RUN_DIRECTORY_NAME in record.outputs and run_recipe_path.is_file()
    is_resumed = profile_path.exists() or is_trained
    is_t1w_only = is_resumed and not record.identity.get(ALL_CONTRASTS_KEY)  # as every run before 0.4.0 is
    all_contrasts = not (is_t1w_only and has_t2w_or_flair(highfield))
    subject_paths = _select_subjects_by_contrast(split_subjects(highfield, all_contrasts=all_contrasts)[0])
    identity = {  # the keys are stored in the run's record
        "low-field scans": hash_values(sorted(map(hash_scan, scans))),
        "--highfield data": hash_subjects([subject_paths]),
        "--contrast": weighting,
        ALL_CONTRASTS_KEY: all_contrasts,
    }
    if is_resumed:
        directory.check_identity(identity)
    else:
        record.state = {}
    existing = load_scanner(profile_path) if profile_path.exists() else None
    if "profile" in record.state:
        estimate = msgspec.convert(record.state["profile"], ScannerProfile)
    elif existing and not is_trained and profile_path.read_text(encoding="utf-8") != encode_config(existing).decode():
        estimate = None  # the formatting shows that the user wrote the file, so the slow estimation is skipped
    else:
        estimate = estimate_profile(scans, load_subjects(subject_paths, 1.0, transfer_scalps=False), weighting)
    if estimate is None or (existing and existing != estimate):
        raise KsurfError(
            f"{profile_path} is not the profile that these scans give: it was edited, or is from other scans. "
            "Leave out the scans to train with it as it is, or choose a new output directory."
        )
    if not existing and is_trained and _read_trained_profile(run_recipe_path) != estimate:
        raise KsurfError(
            f"the run in {directory.path} was trained with another profile than these scans give. "
            f"Restore {PROFILE_NAME}, or choose a new output directory."
        )
    record.state = {"profile": msgspec.to_builtins(estimate)}
    directory.save_record(identity, {} if existing else {PROFILE_NAME: encode_config(estimate)})


def _select_subjects_by_contrast(paths: Sequence[Path]) -> list[Path]:
    selected_paths = []
    for contrast in CONTRAST_NAMES:
        if contrast_paths := [path for path in paths if get_file_contrast(path) == contrast]:
            selected_paths += select_subjects(contrast_paths, SUBJECT_COUNT)[:SUBJECT_COUNT]
    return selected_paths


def _read_trained_profile(recipe_path: Path) -> ScannerProfile | None:
    return getattr(load_recipe(recipe_path).data, "profiles", {}).get("own")


def _infer_legacy_record(directory: Path) -> RunRecord | None:
    """Recognize an adaptation of ksurf 0.2.0 by its training run, which `train` then checks and adopts."""
    run_directory = directory / RUN_DIRECTORY_NAME
    recipe_path = run_directory / RECIPE_FILE
    has_only_recipe = list(run_directory.glob("[!.]*")) == [recipe_path]
    if not (has_only_recipe or infer_legacy_record(run_directory)) or not _read_trained_profile(recipe_path):
        return None
    manifest = read_manifest(directory / MANIFEST_NAME)
    run_manifest = read_manifest(run_directory / "model" / MANIFEST_NAME)
    is_run_model = manifest and run_manifest and manifest.recipe.get("data") == run_manifest.recipe.get("data")
    return RunRecord(command="adapt", outputs=[*TRAINING_OUTPUTS] if is_run_model else [RUN_DIRECTORY_NAME])
