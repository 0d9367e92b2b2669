"""The contrast of a scan: from the option, the header, the sidecar or the file name."""

import json

import pytest

import ksurf
from ksurf.io.contrast_detection import CONTRAST_CONFLICT, ContrastEvidence, detect_contrast
from ksurf.io.contrast_labels import find_named_contrasts
from ksurf.io.readers.raw.header import parse_xml
from ksurf.io.writers.ismrmrd import write_ismrmrd
from ksurf.io.writers.npz import write_npz
from tests.enhancement.helpers import KSPACE_OPTIONS, create_kspace_and_mask
from tests.writers.dicom import create_dicom_slices, save_slices, set_attributes
from tests.writers.ismrmrd import create_xml_header
from tests.writers.nifti import write_nifti

LABELS = {
    "T1w": "sub-01_T1w|lowgan_MS017_T1|t1_mprage_sag|Ax T1 FLAIR|T1 AXI (Gray/White)|t1_tirm_tra_dark-fluid|AXT1POST"
    "|sub-01_ses-T2_T1w|BrainT1|sT1W_3D_TFE|T1-weighted|3DT1|sub-T2_t1w|PD_012_T1|sub-01_space-T2w_T1w",
    "T2w": "rc86_T2_axi_adv_rec-NOT FOR DIAGNOSTIC USE|t2_tse_tra|AXT2|fig6A_T2w_kspace|visit_T1_T2w|eT2W_TSE|T2WI",
    "FLAIR": "T2 FLAIR AXI|FLAIR (AXI)|t2_tirm_tra_dark-fluid|t2_space_da-fl_sag|sub-01_ses-T1_FLAIR|AXFLAIR|T2FLAIR",
    "T2*": "sub-01_T2starw|T2* GRE|t2_fl2d_tra_hemo|T2W_FFE|T2*W",
    "PD": "sub-01_PDw|pd_tse_tra",
    "DWI": "sub-01_dir-AP_dwi|ep2d_diff_3scan|DWI (AXI)",
    "ADC": "ADC|DWI_ADC",
    "STIR": "T2 STIR",
    "map": "sub-01_T1map|T2 mapping|gre_field_mapping",
    "": "scan|sub-T1|ses-T2|sub-01_ses-T2_image|P01T1|test1|slot2|T10|20240101T120000|timepoint_t2|update|Tofino",
}


@pytest.mark.parametrize("expected", LABELS)
def test_label_names_its_contrast(expected):
    actual = {label: "+".join(find_named_contrasts(label)) for label in LABELS[expected].split("|")}
    assert actual == dict.fromkeys(actual, expected)


def create_timing(sequence, repetition_ms, echo_ms, inversion_ms=0, **fields):
    times = {"repetition_ms": repetition_ms, "echo_ms": echo_ms, "inversion_ms": inversion_ms}
    return ContrastEvidence(scanning_sequence=tuple(sequence.split()), **times, **fields)


@pytest.mark.parametrize(
    ("evidence", "stem", "expected"),
    [
        (ContrastEvidence(labels=("T2 FLAIR",), codes=("T2",)), "scan", ("FLAIR", None, "header")),
        (ContrastEvidence(labels=("T1 FLAIR",), codes=("FLUID_ATTENUATED",)), "scan", ("T1w", None, "header")),
        (ContrastEvidence(labels=("T2 AX", "Brain T1 T2")), "scan", ("T2w", None, "header")),
        (ContrastEvidence(codes=("DIFFUSION",)), "scan", (None, "DWI", "header")),
        (ContrastEvidence(labels=("DWI",), codes=("ADC",)), "scan", (None, "DWI", "header")),
        (ContrastEvidence(ignores_file_name=True), "T1", (None, None, None)),
        (create_timing("SE IR", 4000, 194, 1400, codes=("T2",)), "scan", ("FLAIR", None, "timing")),
        (create_timing("SE", 2000, 160), "scan", ("T2w", None, "timing")),
        (create_timing("SE", 2000, 160), "flair", ("FLAIR", None, "file name")),
        (create_timing("SE", 2000, 160), "dwi", (None, "DWI", "file name")),
        (create_timing("SE", 500, 12), "scan", ("T1w", None, "timing")),
        (create_timing("SE EP", 4000, 90), "scan", (None, None, None)),
        (create_timing("SE", 4000, 12), "scan", (None, None, None)),
        (create_timing("SE IR", 1500, 7, 300), "scan", (None, None, None)),
        (create_timing("SE", 2, 0.16), "scan", (None, None, None)),
    ],
)
def test_evidence_is_combined(evidence, stem, expected):
    assert detect_contrast(evidence, stem) == (*expected, ())


@pytest.mark.parametrize(
    ("evidence", "stem"),
    [
        (ContrastEvidence(labels=("T2 AX",)), "sub-01_T1w"),
        (ContrastEvidence(labels=("DWI",)), "sub-01_T2w"),
        (ContrastEvidence(), "FLAIR_to_T1"),
        (create_timing("SE IR", 4000, 194, 1400), "T2"),
        (create_timing("SE", 2000, 160), "T1"),
    ],
)
def test_conflict_gives_unknown_unless_the_option_is_set(evidence, stem):
    assert detect_contrast(evidence, stem) == (None, None, None, (CONTRAST_CONFLICT,))
    assert detect_contrast(evidence, stem, " t2 ") == ("T2w", None, "option", ())
    assert detect_contrast(evidence, stem, "Unknown") == (None, None, None, ())


def test_invalid_option_is_rejected(scan_file):
    with pytest.raises(ksurf.KsurfError, match="must be T1w, T2w, FLAIR or unknown, got 'T3'"):
        ksurf.read(scan_file, contrast="T3")


@pytest.mark.parametrize(
    ("sidecar", "expected"),
    [
        ({"SeriesDescription": "FLAIR (AXI)"}, ("FLAIR", "sidecar")),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "T1", "NONE"]}, ("T1w", "sidecar")),
        ({"ScanningSequence": "SE", "RepetitionTime": 2, "EchoTime": 0.16}, ("T2w", "timing")),
        ({"SeriesDescription": 1, "ImageType": [[]], "EchoTime": "long", "RepetitionTime": 10**400}, (None, None)),
    ],
)
def test_sidecar_gives_contrast(scan_file, sidecar, expected):
    scan_file.with_name("scan.json").write_text(json.dumps(sidecar))
    scan = ksurf.read(scan_file)
    assert (scan.contrast, scan.source.contrast_source) == expected


def test_dicom_record_has_contrast_but_no_header_text(volume, tmp_path):
    slices = create_dicom_slices(volume, description="Doe T2 FLAIR AXI")
    set_attributes(slices, ProtocolName="Doe brain")
    save_slices(slices, tmp_path / "series")
    inspection = ksurf.inspect(tmp_path / "series")
    assert ("contrast", "FLAIR, from the header") in inspection.format_lines()
    assert "Doe" not in json.dumps(inspection.record)


def test_other_contrast_is_kept_on_the_source(volume, tmp_path):
    scan = ksurf.read(write_nifti(volume, tmp_path, "sub-01_dwi.nii")[0])
    assert (scan.contrast, scan.source.other_contrast) == (None, "DWI")
    overridden = ksurf.inspect(scan, contrast="t2").record
    assert (overridden["contrast"], overridden["other_contrast"]) == ("T2w", None)


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ("<measurementInformation><protocolName>t1_se</protocolName></measurementInformation>", "T1w"),
        ("<sequenceParameters><TR>5500</TR><TE>128</TE><sequence_type>TSE</sequence_type></sequenceParameters>", "T2w"),
        ("<sequenceParameters><TR>5500</TR><TE>128</TE></sequenceParameters>", None),
    ],
)
def test_ismrmrd_header_gives_contrast(sections, expected):
    header = parse_xml(create_xml_header((8, 8, 1), (200, 200, 5), sections=sections))
    assert detect_contrast(header.contrast_evidence, "scan").name == expected


@pytest.mark.parametrize(("write_scan", "name"), [(write_npz, "subject_T1w.npz"), (write_ismrmrd, "subject_T1w.h5")])
def test_stored_contrast_overrides_the_file_name(tmp_path, write_scan, name):
    write_scan(ksurf.from_array(create_kspace_and_mask()[0], contrast="flair", **KSPACE_OPTIONS), tmp_path / name)
    assert ksurf.read(tmp_path / name).contrast == "FLAIR"
