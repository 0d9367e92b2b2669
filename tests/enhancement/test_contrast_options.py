"""`contrast` and `keep_contrast`, from each entry point to the network's input, the record and the result cache."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import ksurf
from ksurf.core.enhance_options import EnhanceOptions
from ksurf.methods.preprocessing import preprocess_scan
from tests.enhancement.helpers import create_undersampled_scan
from tests.outputs.helpers import write_nifti

pytestmark = pytest.mark.usefixtures("working_directory")

KEEP_CONTRAST = EnhanceOptions(keep_contrast=True)


def test_both_reach_the_network_input(scan_file):
    for scan in (ksurf.read(scan_file), create_undersampled_scan(2)):
        network_input = preprocess_scan(replace(scan, contrast="T2w"), torch.device("cpu"), KEEP_CONTRAST).network_input
        assert (network_input.contrast, network_input.keep_contrast) == ("T2w", True)


def test_each_option_is_part_of_the_fingerprint(run_enhance):
    write_nifti("scan.nii")
    for arguments in ((), ("--contrast", "t1"), ("--contrast", "flair"), ("--contrast", "flair", "--keep-contrast")):
        assert "up to date" not in run_enhance("scan.nii", "-o", "out", *arguments).err
    ksurf.enhance(ksurf.read("scan.nii"), method="zero-filled", contrast="FLAIR", keep_contrast=True).save("api")
    record = json.loads(Path("out/scan.json").read_text())
    assert record == json.loads(Path("api/scan.json").read_text())
    assert (record["input"]["contrast"], record["input"]["contrast_source"]) == ("FLAIR", "option")
    assert record["options"]["keep_contrast"] is True


def test_bids_passes_both_options():
    write_nifti("study/sub-01/anat/sub-01_T2w.nii")
    for keywords, expected in (({}, ("T2w", False)), ({"contrast": "flair", "keep_contrast": True}, ("FLAIR", True))):
        record = ksurf.bids("study", "derivatives", method="zero-filled", **keywords).results[0].record
        assert (record.input.contrast, record.options.keep_contrast) == expected


def test_unsupported_model_ends_the_command_with_one_message(run_cli):
    paths = write_nifti("a.nii"), write_nifti("b.nii", 1)
    result = run_cli("enhance", *paths, "-o", "out", "--method", "siqt", "--keep-contrast")
    assert (result.code, result.err.count("does not support --keep-contrast")) == (1, 1)
