"""The examples of the README and of the how-to pages, at a small size."""

import re
import shlex
from copy import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import ksurf
from ksurf.core.serialization import save_config
from ksurf.training.recipe import load_recipe
from tests import writers
from tests.cli.helpers import parse_arguments, write_bids_dataset
from tests.fusion.helpers import create_scan

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
README = "../README.md"


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS_DIRECTORY / page).read_text("utf-8"), re.DOTALL)


def read_commands(page):
    """Return the arguments of each `ksurf` command in the page's shell blocks."""
    script = "".join(read_code_blocks(page, "sh")).replace("\\\n", "")
    return [shlex.split(line, comments=True)[1:] for line in re.findall(r"^ksurf .*", script, re.MULTILINE)]


def is_synopsis(arguments):
    return any(argument.startswith("[") for argument in arguments)


def run_python_example(page):
    """Run the page's first Python block, and return its variables."""
    namespace = {}
    exec(read_code_blocks(page, "python")[0], namespace)
    return namespace


def run_commands(run_cli, commands):
    for arguments in commands:
        result = run_cli(*arguments)
        assert result.code == 0, result.err


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_documented_commands_are_valid_command_lines(subtests):
    pages = [path.name for path in sorted(DOCS_DIRECTORY.glob("*.md"))]
    commands = [arguments for page in pages for arguments in read_commands(page)]
    commands = [arguments for arguments in commands if not is_synopsis(arguments)]
    assert commands
    for arguments in commands:
        with subtests.test(shlex.join(arguments)):
            parse_arguments(arguments)  # raises a usage error if the command line is invalid


@pytest.mark.slow
def test_readme_commands_write_results(run_cli, noisy_volume):
    writers.write_nifti(noisy_volume, Path())
    writers.save_slices(writers.create_dicom_slices(noisy_volume), Path("dicom_directory"))
    np.save("kspace.npy", writers.create_coil_kspace(noisy_volume)[0])
    writers.write_ismrmrd_2d(noisy_volume, Path())[0].rename("raw.h5")
    write_bids_dataset(Path("study"), [("01", "a")])
    for plane in ("axial", "coronal", "sagittal"):
        create_scan(plane).save(f"{plane}.nii.gz")
    run_commands(run_cli, read_commands(README))
    assert len(list(Path("out").glob("*_enhanced.nii.gz"))) == 4
    assert Path("out/axial_dseg.nii.gz").is_file()
    assert len(list(Path("out").glob("*_enhanced_dicom"))) == 1
    assert len(list(Path("out").glob("*_report.html"))) == 1
    assert Path("study/derivatives/ksurf/sub-01/ses-a/anat/sub-01_ses-a_desc-enhanced_T1w.nii.gz").is_file()


def test_readme_python_example_saves_and_converts_result(noisy_volume):
    writers.write_nifti(noisy_volume, Path())
    variables = run_python_example(README)
    saved_data = nib.load("out/scan_enhanced.nii.gz").get_fdata()
    np.testing.assert_allclose(saved_data, variables["result"].enhanced.data, atol=0.01)
    np.testing.assert_allclose(saved_data, variables["image"].get_fdata(), atol=0.01)
    assert variables["std"].shape == saved_data.shape


def test_cohort_commands_write_quality_report(run_cli):
    write_bids_dataset(Path("study"), [("01", "a")])
    commands = [arguments for arguments in read_commands("cohorts.md") if "--scheduler" not in arguments]
    assert len(commands) == 2
    run_commands(run_cli, commands)
    assert Path("study/derivatives/ksurf/ksurf_quality.html").exists()


def write_one_step_recipe(path):
    recipe = load_recipe("adapt")
    data = replace(recipe.data, validation_example_count=1, patch_size=(40, 40), slice_count=(2, 2))
    save_config(replace(recipe, data=data, optimization=replace(recipe.optimization, steps=1)), path)


@pytest.mark.slow
def test_adaptation_commands_fit_model_to_scanner(run_cli, subject_directory):
    commands = read_commands("adapt.md")
    assert len(commands) == 5
    highfield_directory = Path(parse_arguments(commands[0])["highfield"])
    highfield_directory.mkdir()
    subject_paths = [subject_directory / f"sub-{index}_T1w.nii.gz" for index in range(3)]
    for path in subject_paths[:2]:
        (highfield_directory / path.name).symlink_to(path)
    profile = ksurf.ScannerProfile(pixel_mm=(3, 3), spacing_mm=(10, 10), snr=(15, 15))
    for index, path in enumerate(subject_paths):
        ksurf.simulate(path, profile, seed=index).save(f"scan{index + 1}.nii.gz")
    write_one_step_recipe(Path("short.toml"))
    for arguments in commands:
        if arguments[0] == "adapt":
            arguments.extend(["--recipe", "short.toml"])
    run_commands(run_cli, commands)
    assert ksurf.load_model("checked").manifest.ranges.spacing_mm[0] == pytest.approx(10)


@pytest.mark.slow
def test_planning_example_enhances_acquired_lines(colin_subject):
    slab = colin_subject.crop_around_brain((104, 96, 45), 15)
    [file_name] = re.findall(r'ksurf.simulate\("(.+?)"', read_code_blocks("plan.md", "python")[0])
    ksurf.Volume((slab.image * slab.brain_mask).float().numpy(), slab.affine).save(file_name)
    variables = run_python_example("plan.md")
    sampling_fraction = variables["result"].provenance["input"]["sampled_share"]
    assert sampling_fraction > 0.2
    assert sampling_fraction == pytest.approx(variables["planner"].rate, abs=1e-3)
