"""Starting or resuming a training run in its output directory, including the runs of ksurf 0.2.0."""

import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import msgspec
import tomli_w

from ksurf.core.errors import KsurfError, prefix_errors, wrap_parser_errors
from ksurf.core.serialization import encode_config
from ksurf.datasets.splits import select_subjects
from ksurf.methods.manifest import EARLIER_SHIPPED_MODEL_HASHES, MANIFEST_NAME, read_manifest
from ksurf.training.checkpoint import CHECKPOINT_FILE, TrainingSummary, read_progress
from ksurf.training.config import Recipe, is_same_recipe
from ksurf.training.identity import (
    ALL_CONTRASTS_KEY,
    CALIBRATION_DATA_KEY,
    CALIBRATION_SCAN_COUNT_KEY,
    MEMBER_SCAN_COUNT_KEY,
    hash_subjects,
    hash_values,
    identify_recipe,
    migrate_identity,
)
from ksurf.training.recipe import convert_recipe, load_recipe
from ksurf.training.registry import get_trainer
from ksurf.training.run_directory import (
    DIGEST_PREFIX,
    MODEL_LOCATIONS,
    RECORD_NAME,
    Identity,
    RunDirectory,
    RunRecord,
    open_run_directory,
    read_run_record,
)

RECIPE_FILE = "recipe.toml"
START_KEY = "--start model"  # stored in run records
SETTINGS_ADDED_IN_0_4_0 = {
    "edema_share",
    "real_share",
    "console_share",
    "whole_head_share",
    "atrophy_share",
    "bias_factor",
}
RECORD_REMEDY = "Restore the file, or choose a new output directory."


@dataclass(frozen=True)
class RunInputs:
    """The files that a run reads, which it must leave unchanged, and the hash of its start model.

    With `inherits_start`, a run that has a checkpoint keeps its recorded start model.
    """

    training_files: Sequence[Path]
    held_out_files: Sequence[Path]
    _: KW_ONLY
    recipe_path: Path | None
    start_path: Path | None
    start_sha256: str | None
    inherits_start: bool
    all_contrasts: bool = False


def is_t1w_only_run(directory: Path) -> bool:
    """Return whether `directory` has results of a run that ignored T2w and FLAIR files, as those before 0.4.0 did."""
    record = read_run_record(directory) or infer_legacy_record(directory)
    if record is None or record.identity.get(ALL_CONTRASTS_KEY):
        return False
    return bool(RunDirectory(directory, record).find_paths(set(record.outputs) - {RECIPE_FILE}))


def has_earlier_shipped_start(directory: Path) -> bool:
    """Return whether `directory` has a checkpoint of a run that started from the cascade of an earlier release."""
    record = read_run_record(directory) or infer_legacy_record(directory)
    if record is None or not (directory / CHECKPOINT_FILE).is_file():
        return False
    return str(record.identity.get(START_KEY)).removeprefix(DIGEST_PREFIX) in EARLIER_SHIPPED_MODEL_HASHES


def load_resumed_recipe(directory: Path, method: str | None) -> Recipe | None:
    """Return the recorded recipe of the run in `directory`, or that of its recipe file if the user edited it."""
    path = directory / RECIPE_FILE
    record = read_run_record(directory)
    file_sha256 = _hash_file(path)
    if record and "recipe" in record.state and file_sha256 in (None, record.state.get("recipe_sha256")):
        return _convert_recorded_recipe(directory, record, method)
    if file_sha256 is None:
        return None
    if not (record or infer_legacy_record(directory) or _load_generated_recipe(path)):
        raise KsurfError(
            f"{path} is not from a run of ksurf. Pass it with `recipe` to train with it, "
            "or choose a new output directory."
        )
    return load_recipe(path, method)


@contextmanager
def open_training_directory(path: Path, recipe: Recipe, inputs: RunInputs) -> Iterator[str | None]:
    """Lock and claim `path` for this run, and yield the SHA-256 of the model that the run started from."""
    with open_run_directory(path, "train", infer_legacy_record) as directory:
        record = directory.record
        record.identity = migrate_identity(record.identity)
        start_digest = _get_start_digest(directory, inputs)
        if not directory.find_paths(set(record.outputs) - {RECIPE_FILE}):  # no results depend on the identity yet
            record.identity = {}
            record.outputs = [name for name in record.outputs if name == RECIPE_FILE]
        elif "recipe" in record.state:  # adds the settings that the recorded recipe's format version lacks
            record.identity |= identify_recipe(_convert_recorded_recipe(path, record))
        identity = identify_recipe(recipe) | migrate_identity({START_KEY: start_digest})
        directory.check_identity({"method": recipe.method})  # every setting differs between trainers
        directory.check_identity(identity)
        directory.claim_outputs(get_trainer(recipe.method).output_patterns, {"start": inputs.start_path})
        directory.check_unused(MODEL_LOCATIONS)
        new_files = _claim_recipe_file(directory, recipe, inputs.recipe_path)
        identity |= identify_data(recipe, inputs.training_files, inputs.held_out_files)
        if inputs.all_contrasts:
            identity[ALL_CONTRASTS_KEY] = True
        directory.check_identity(identity)
        directory.save_record(identity, new_files)
        yield start_digest.removeprefix(DIGEST_PREFIX) if start_digest else None


def identify_data(recipe: Recipe, training_files: Sequence[Path], held_out_files: Sequence[Path]) -> Identity:
    """Return the identity of the subjects that `recipe` selects, and of the scanner profiles that it names."""
    training_files = select_subjects(training_files, recipe.data.subject_count)
    held_out_files = select_subjects(held_out_files, recipe.data.calibration_subject_count)
    identity = get_trainer(recipe.method).identify_training_data(recipe, training_files)
    identity[CALIBRATION_DATA_KEY] = hash_subjects([held_out_files])
    identity[CALIBRATION_SCAN_COUNT_KEY] = len(held_out_files)
    return identity


def infer_legacy_record(directory: Path) -> RunRecord | None:
    """Derive the record of a run of 0.2.0 from its recipe file and manifests; None if `directory` is no such run."""
    recipe_path = directory / RECIPE_FILE
    try:
        recipe = load_recipe(recipe_path)
    except KsurfError:
        return None
    trainer = get_trainer(recipe.method)
    member_directory = directory / trainer.first_member_directory
    manifest = read_manifest(directory / "model" / MANIFEST_NAME)
    if (member_directory / CHECKPOINT_FILE).is_file():
        read_progress(member_directory)  # raises for a file that is no checkpoint of ksurf
    elif member_directory == directory or not (manifest and is_same_recipe(manifest.recipe, recipe)):
        # Only `lrtv`, `zero-filled` and an ensemble whose folds were deleted are finished without a checkpoint.
        return None
    identity = identify_recipe(recipe) | _identify_legacy_member(member_directory / "model" / MANIFEST_NAME)
    if manifest and manifest.calibration.subject_count:
        identity[CALIBRATION_SCAN_COUNT_KEY] = manifest.calibration.subject_count
    outputs = list(trainer.output_patterns)
    if _load_generated_recipe(recipe_path):
        outputs.append(RECIPE_FILE)
    state = {"recipe": msgspec.to_builtins(recipe), "recipe_sha256": _hash_file(recipe_path)}
    return RunRecord(command="train", outputs=outputs, identity=identity, state=state)


def _identify_legacy_member(manifest_path: Path) -> Identity:
    """Return the start model and the number of training scans that the first network's manifest states."""
    manifest = read_manifest(manifest_path)
    if manifest is None:
        return {}
    with prefix_errors(manifest_path), wrap_parser_errors("a model manifest", RECORD_REMEDY):
        summary = msgspec.convert(manifest.training, TrainingSummary)
    start_digest = DIGEST_PREFIX + summary.start_sha256 if summary.start_sha256 else None
    return {START_KEY: start_digest, MEMBER_SCAN_COUNT_KEY: summary.scan_count}


def _get_start_digest(directory: RunDirectory, inputs: RunInputs) -> str | None:
    recorded_digest = directory.record.identity.get(START_KEY)
    if inputs.inherits_start and recorded_digest:
        if not (directory.path / CHECKPOINT_FILE).exists():
            raise KsurfError(f"the run in {directory.path} has no checkpoint yet. Give the same `start` again.")
        return recorded_digest
    return None if inputs.start_sha256 is None else DIGEST_PREFIX + inputs.start_sha256


def _convert_recorded_recipe(directory: Path, record: RunRecord, method: str | None = None) -> Recipe:
    with prefix_errors(directory / RECORD_NAME):
        with wrap_parser_errors("a run record", RECORD_REMEDY):
            table = msgspec.convert(record.state["recipe"], dict)
        return convert_recipe(table, method)


def _hash_file(path: Path) -> str | None:
    return hash_values([path.read_bytes()]) if path.is_file() else None


def _claim_recipe_file(directory: RunDirectory, recipe: Recipe, recipe_path: Path | None) -> dict[str, bytes]:
    """Record `recipe`, and return the recipe file to write, if any. One that the user supplied or edited is kept."""
    path = directory.path / RECIPE_FILE
    record = directory.record
    content = encode_config(recipe)
    sha256 = _hash_file(path)
    is_input = path.is_file() and recipe_path is not None and path.samefile(recipe_path)
    if sha256 != record.state.get("recipe_sha256"):
        record.outputs = [name for name in record.outputs if name != RECIPE_FILE]
    if path.exists() and not is_input and "recipe" not in record.state:
        # A run of 0.2.0 that ended before its first checkpoint left only this file.
        generated_recipe = _load_generated_recipe(path)
        if generated_recipe is None or identify_recipe(generated_recipe) != identify_recipe(recipe):
            directory.check_unused([RECIPE_FILE])
    should_write = not path.exists() or (RECIPE_FILE in record.outputs and not is_input)
    if should_write:
        directory.claim_outputs([RECIPE_FILE])
        sha256 = hash_values([content])
    record.state = {"recipe": msgspec.to_builtins(recipe), "recipe_sha256": sha256}
    return {RECIPE_FILE: content} if should_write else {}


def _load_generated_recipe(path: Path) -> Recipe | None:
    """Return the recipe at `path` if ksurf wrote the file, in any format version.

    Such a file has no comment and no custom formatting, and states every `data` and `optimisation` setting.
    """
    try:
        recipe = load_recipe(path)
    except KsurfError:
        return None
    text = path.read_text(encoding="utf-8")
    table = tomllib.loads(text.removeprefix("\N{BYTE ORDER MARK}"))
    complete_table = msgspec.to_builtins(recipe)
    is_complete = all(
        table.get(name, {}).keys() >= complete_table[name].keys() - SETTINGS_ADDED_IN_0_4_0
        for name in ("data", "optimisation")
    )
    return recipe if is_complete and text == tomli_w.dumps(table) else None
