"""Ownership and resuming of the output directory of `train`."""

import gzip
import json
import shutil
import tomllib

import pytest
import tomli_w
from msgspec.structs import replace

import ksurf
from ksurf.methods import model_io
from ksurf.training.identity import hash_values
from ksurf.training.recipe import load_recipe
from ksurf.training.run_directory import RECORD_NAME
from tests.training.helpers import assert_rejected, read_files, read_last_step, remove_run_records, write_subjects

SHIPPED_HASH_0_2_0 = "22879e3ec7e98cbaf0c2d8eea3e4528bd7421fbd2d8441ba1e01d1fd784868a6"
SHIPPED_HASH_0_3_0 = "bcd82018af9eb2a8ceffe5309361fc032e7fac4baabba6088d47d9327b50cb77"


def convert_to_version_1(run_directory):
    """Rewrite the run's recipe file and record in recipe format version 1."""
    table = tomllib.loads((run_directory / "recipe.toml").read_text())
    del table["format_version"]
    del table["loss"]
    if table["optimisation"]["optimiser"] == "adamw":
        table["optimisation"]["optimiser"] = "adam"
    content = tomli_w.dumps({"format_version": 1} | table).encode()
    (run_directory / "recipe.toml").write_bytes(content)
    record = json.loads((run_directory / RECORD_NAME).read_text())
    record["identity"] = {key: value for key, value in record["identity"].items() if not key.startswith("loss.")}
    record["identity"]["optimisation.optimiser"] = table["optimisation"]["optimiser"]
    record["state"] = {"recipe": table, "recipe_sha256": hash_values([content])}
    (run_directory / RECORD_NAME).write_text(json.dumps(record))


@pytest.fixture(scope="module")
def version_1_adamw_run(tiny_subjects, recipe_path, tmp_path_factory):
    recipe = load_recipe(recipe_path)
    recipe = replace(recipe, optimization=replace(recipe.optimization, optimizer="adamw"))
    directory = ksurf.train(tiny_subjects, tmp_path_factory.mktemp("adamw"), recipe, quiet=True).parent
    convert_to_version_1(directory)
    return directory


@pytest.mark.parametrize("is_legacy", [False, True])
def test_train_migrates_version_1_run(version_1_adamw_run, tiny_subjects, tmp_path, is_legacy):
    directory = shutil.copytree(version_1_adamw_run, tmp_path / "run")
    if is_legacy:
        remove_run_records(directory)
    ksurf.train(tiny_subjects, directory, quiet=True)
    table = tomllib.loads((directory / "recipe.toml").read_text())
    assert table["format_version"] == 2
    assert table["optimisation"]["optimiser"] == "adamw"


@pytest.mark.parametrize("is_legacy", [False, True])
def test_version_1_run_rejects_other_loss(run_directory, tiny_subjects, recipe_path, is_legacy):
    convert_to_version_1(run_directory)
    if is_legacy:
        remove_run_records(run_directory)
    recipe = load_recipe(recipe_path)
    recipe = replace(recipe, loss=replace(recipe.loss, l1_weight=1.0))
    message = r"loss.l1_weight \(was 0.5, now 1.0\)"
    assert_rejected(run_directory, message, ksurf.train, tiny_subjects, run_directory, recipe)


def test_train_rejects_other_data(run_directory, other_subjects):
    assert_rejected(run_directory, "training data .*new output directory", ksurf.train, other_subjects, run_directory)


def test_train_rejects_other_brain_mask(run_directory, tiny_subjects, tmp_path):
    copied_subjects = shutil.copytree(tiny_subjects, tmp_path / "copy")
    for path in copied_subjects.glob("*mask*"):
        path.unlink()
    assert_rejected(run_directory, "training data", ksurf.train, copied_subjects, run_directory)


def test_train_rejects_other_start_model(run_directory, finished_run, tiny_subjects):
    assert_rejected(
        run_directory, r"`start` model \(was none", ksurf.train, tiny_subjects, run_directory, start=finished_run
    )


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize(
    ("name", "key", "value"), [("learning_rate", "learning_rate", 0.5), ("batch_size", "batch", 3)]
)
def test_train_rejects_other_setting(run_directory, tiny_subjects, recipe_path, name, key, value, is_legacy):
    if is_legacy:
        remove_run_records(run_directory)
    recipe = load_recipe(recipe_path)
    recipe = replace(recipe, optimization=replace(recipe.optimization, **{name: value}))
    assert_rejected(
        run_directory, rf"optimisation.{key} \(was .*, now {value}\)", ksurf.train, tiny_subjects, run_directory, recipe
    )


def test_train_rejects_edited_setting(run_directory, tiny_subjects):
    path = run_directory / "recipe.toml"
    path.write_text(path.read_text().replace("seed = 0", "seed = 1"))
    assert_rejected(run_directory, r"seed \(was 0, now 1\)", ksurf.train, tiny_subjects, run_directory)


def test_train_resumes_with_edited_budget_and_keeps_the_edit(run_directory, tiny_subjects):
    path = run_directory / "recipe.toml"
    expected = (
        path.read_text().replace("\nsteps = 1\n", "\nsteps = 2  # longer\n").replace("minutes = 5.0", "minutes = 1.0")
    )
    path.write_text(expected)
    ksurf.train(tiny_subjects, run_directory, quiet=True)
    assert read_last_step(run_directory) == 2
    assert path.read_text() == expected


def test_train_resumes_on_moved_renamed_and_decompressed_data(run_directory, tiny_subjects, tmp_path):
    (tmp_path / "moved").mkdir()
    for path in tiny_subjects.iterdir():
        (tmp_path / "moved" / path.stem.replace("Doe", "S")).write_bytes(gzip.decompress(path.read_bytes()))
    ksurf.train(tmp_path / "moved", run_directory, steps=2, quiet=True)
    assert read_last_step(run_directory) == 2
    assert load_recipe(run_directory / "recipe.toml").optimization.steps == 2


@pytest.mark.parametrize("file_name_part", [b"Doe0", b"_T1w"])
def test_run_stores_no_file_name(finished_run, file_name_part):
    assert not any(file_name_part in content for content in read_files(finished_run).values())


def test_run_has_no_hidden_file(finished_run):
    assert list(finished_run.rglob(".*")) == []


def test_train_adopts_legacy_run(run_directory, tiny_subjects, other_subjects):
    remove_run_records(run_directory)
    ksurf.train(tiny_subjects, run_directory, steps=2, quiet=True)
    assert read_last_step(run_directory) == 2
    assert_rejected(run_directory, "training data", ksurf.train, other_subjects, run_directory)


def test_train_checks_scan_count_of_legacy_run(run_directory, tmp_path):
    remove_run_records(run_directory)
    larger = write_subjects(tmp_path / "larger", range(8))
    assert_rejected(run_directory, r"calibration scans \(was 1, now 2\)", ksurf.train, larger, run_directory)


def test_train_resumes_legacy_run_without_checkpoint(tiny_subjects, recipe_path, tmp_path):
    shutil.copy(recipe_path, tmp_path / "recipe.toml")
    assert ksurf.load_model(ksurf.train(tiny_subjects, tmp_path, quiet=True)).manifest.network.voxel_mm == 4


def test_resumed_run_keeps_its_start_model(finished_run, tiny_subjects, recipe_path, tmp_path):
    ksurf.train(tiny_subjects, tmp_path, recipe_path, start=finished_run, quiet=True)
    shutil.rmtree(tmp_path / "model")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ksurf.training.cascade.task.CascadeTask.compute_score", lambda *_: 99.0)
        ksurf.train(tiny_subjects, tmp_path, steps=2, quiet=True)
    assert ksurf.load_model(tmp_path).manifest.training["started_from"] == ksurf.load_model(finished_run).sha256


@pytest.mark.parametrize("name", ["recipe.toml", "history.csv", "loss.png", "samples.png", "model/a.txt", "model.json"])
def test_train_keeps_foreign_file(tiny_subjects, recipe_path, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("# mine")
    assert_rejected(tmp_path, f"holds {name.split('/')[0]}, which", ksurf.train, tiny_subjects, tmp_path, recipe_path)


def test_train_does_not_take_foreign_recipe_for_a_run(tiny_subjects, tmp_path):
    (tmp_path / "recipe.toml").write_text("seed = 3")
    assert_rejected(tmp_path, "Pass it with `recipe`", ksurf.train, tiny_subjects, tmp_path)


def test_train_keeps_recipe_given_in_output_directory(tiny_subjects, recipe_path, tmp_path):
    expected = "# mine\n" + recipe_path.read_text()
    (tmp_path / "recipe.toml").write_text(expected)
    ksurf.train(tiny_subjects, tmp_path, tmp_path / "recipe.toml", steps=2, quiet=True)
    ksurf.train(tiny_subjects, tmp_path, steps=3, quiet=True)
    assert read_last_step(tmp_path) == 3
    assert (tmp_path / "recipe.toml").read_text() == expected


def test_train_keeps_start_model_in_output_directory(finished_run, tiny_subjects, recipe_path, tmp_path):
    start = shutil.copytree(finished_run / "model", tmp_path / "model")
    shutil.copy(recipe_path, tmp_path / "recipe.toml")
    assert_rejected(tmp_path, "holds model, which", ksurf.train, tiny_subjects, tmp_path, start=start)


def test_train_rejects_shipped_model_directory(tiny_subjects, recipe_path, tmp_path, monkeypatch):
    monkeypatch.setattr(model_io, "SHIPPED_MODELS_DIRECTORY", tmp_path)
    assert_rejected(tmp_path, "ship with ksurf", ksurf.train, tiny_subjects, tmp_path / "cascade", recipe_path)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_zero_filled_run_rejects_other_data(tiny_subjects, other_subjects, tmp_path, is_legacy):
    smoke = load_recipe("smoke", "zero-filled")
    recipe = replace(smoke, network=replace(smoke.network, voxel_mm=4.0), data=replace(smoke.data, matrix=(32, 36, 32)))
    ksurf.train(tiny_subjects, tmp_path, recipe, quiet=True)
    if is_legacy:
        remove_run_records(tmp_path)
        ksurf.train(tiny_subjects, tmp_path, quiet=True)
    assert_rejected(tmp_path, "calibration data", ksurf.train, other_subjects, tmp_path)


@pytest.fixture(scope="module")
def fine_tuned_run(finished_run, tiny_subjects, recipe_path, tmp_path_factory):
    """A run whose network is not that of its recipe, nor that of the shipped model."""
    recipe = replace(load_recipe(recipe_path), network=load_recipe("smoke").network)
    directory = tmp_path_factory.mktemp("fine-tuned")
    ksurf.train(tiny_subjects, directory, recipe, start=finished_run, quiet=True)
    return directory, recipe


def copy_with_start_hash(run_directory, destination, start_sha256):
    """Copy the run as if it had started from the model `start_sha256`."""
    shutil.copytree(run_directory, destination)
    original = ksurf.load_model(run_directory).manifest.training["started_from"]
    for path in (destination / RECORD_NAME, destination / "model" / "model.json"):
        path.write_text(path.read_text().replace(original, start_sha256))
    return destination


@pytest.mark.parametrize(
    ("start_sha256", "is_legacy", "start"),
    [
        (SHIPPED_HASH_0_2_0, True, "shipped"),
        (SHIPPED_HASH_0_3_0, False, "loaded"),  # as `adapt` passes it
        (SHIPPED_HASH_0_2_0, False, None),
    ],
)
def test_run_from_earlier_shipped_model_resumes(
    fine_tuned_run, tiny_subjects, tmp_path, start_sha256, is_legacy, start
):
    run_directory, recipe = fine_tuned_run
    directory = copy_with_start_hash(run_directory, tmp_path / "run", start_sha256)
    if is_legacy:
        remove_run_records(directory)
    start = ksurf.load_model() if start == "loaded" else start
    ksurf.train(tiny_subjects, directory, recipe if start else None, start=start, steps=2, quiet=True)
    assert read_last_step(directory) == 2
    identity = json.loads((directory / RECORD_NAME).read_text())["identity"]
    assert identity["--start model"] == f"sha256:{SHIPPED_HASH_0_3_0}"
    assert ksurf.load_model(directory).manifest.inference == ksurf.load_model(run_directory).manifest.inference


def test_run_from_own_model_rejects_shipped_start(fine_tuned_run, tiny_subjects):
    directory, recipe = fine_tuned_run
    assert_rejected(
        directory, "other inputs or settings", ksurf.train, tiny_subjects, directory, recipe, start="shipped"
    )


def test_run_from_earlier_shipped_model_rejects_own_start(fine_tuned_run, finished_run, tiny_subjects, tmp_path):
    run_directory, recipe = fine_tuned_run
    directory = copy_with_start_hash(run_directory, tmp_path / "run", SHIPPED_HASH_0_3_0)
    assert_rejected(directory, "`start` model", ksurf.train, tiny_subjects, directory, recipe, start=finished_run)
