"""The series of a DICOM study that ksurf can enhance, and why it skips the others."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ksurf.core.errors import KsurfError, prefix_errors
from ksurf.io.contrast_detection import detect_contrast
from ksurf.io.read_options import ReadOptions
from ksurf.io.readers.dicom.attributes import SERIES_KEYWORDS, STUDY_KEYWORDS
from ksurf.io.readers.dicom.files import open_files
from ksurf.io.readers.dicom.frames import read_headers
from ksurf.io.readers.dicom.reader import check_image_kind, extract_contrast_evidence, name_selection
from ksurf.io.readers.dicom.series import Stack, find_stacks
from ksurf.io.series import Series

MIN_SLICE_COUNT = 4
PARALLEL_COSINE = 0.99
LOCALIZER_PATTERN = re.compile(
    r"locali[sz]|scout|survey|(?<![a-z])loc(?![a-z])|3[ _-]?pl(ane)?(?![a-z])", re.IGNORECASE
)
ENHANCEMENT_PATTERN = re.compile(r"(?<![a-z])(post|gd|gado?|ce|km)(?![a-z])|\+ ?c(?![a-z])|c\+", re.IGNORECASE)


def list_series(path: Path, options: ReadOptions) -> list[Series]:
    """List the stacks of the DICOM directory, archive or file `path`, by series number."""
    with prefix_errors(path), warnings.catch_warnings(action="ignore"), open_files(path) as files:
        frames, damaged_files = read_headers(files)
        if not frames:
            raise damaged_files[0].error if damaged_files else KsurfError("no DICOM images were found. Check the path.")
        stacks = find_stacks(frame for frame in frames if not frame.is_own_output)
        own_stacks = find_stacks(frame for frame in frames if frame.is_own_output)
    stacks_by_series = defaultdict(list)
    for stack in stacks.values():
        stacks_by_series[stack.first_frame.get_key(SERIES_KEYWORDS)].append(stack)
    # A damaged file may be a slice of any series, so each series is read together with those files.
    damaged_paths = {file.file.path for file in damaged_files if file.file.path}
    paths_by_series = {
        key: tuple(
            sorted({frame.file.path for item in items for frame in item.frames if frame.file.path} | damaged_paths)
        )
        for key, items in stacks_by_series.items()
    }
    entries = []
    for name, stack in stacks.items():
        key = stack.first_frame.get_key(SERIES_KEYWORDS)
        contrast = detect_contrast(
            extract_contrast_evidence(stack.first_frame, is_one_of_several=True), "", options.contrast
        )
        cause = _find_skip_cause(stack, stacks_by_series[key], options)
        if not cause and contrast.other_name:
            cause = f"the contrast is {contrast.other_name}, which the model was not trained for."
        fusion_key = _get_fusion_key(stack, contrast.name) if contrast.name else None
        entries.append(Series(name_selection(name), stack.identity, paths_by_series[key], cause, fusion_key))
    own_names = Counter(name.partition(".")[0] for name in own_stacks)
    return entries + [Series(name_selection(name), skip_cause="ksurf wrote it.") for name in own_names]


def _find_skip_cause(stack: Stack, series_stacks: Sequence[Stack], options: ReadOptions) -> str:
    first = stack.first_frame
    if not first.is_magnitude:
        return f"the series holds {first.complex_component} images."
    try:
        check_image_kind(stack, options)
    except KsurfError as error:
        return str(error)
    normals = [item.first_frame.slice_normal for item in series_stacks if item.first_frame.slice_normal is not None]
    has_several_planes = any(abs(normal @ normals[0]) < PARALLEL_COSINE for normal in normals)
    label = " ".join([*first.get_key(("SeriesDescription", "ProtocolName")), *first.image_type])
    if has_several_planes or LOCALIZER_PATTERN.search(label):
        return "the series is a localizer."
    if first.get_number("SamplesPerPixel") > 1 or first.direction_cosines is None:
        return "the series is a screenshot, or has no geometry."
    if len(stack.frames) < MIN_SLICE_COUNT and not stack.defect:
        return f"the series has fewer than {MIN_SLICE_COUNT} slices."
    return ""


def _get_fusion_key(stack: Stack, contrast: str) -> tuple[str, ...]:
    """Keep scans before and after a contrast agent apart, as their mean would dilute an enhancing lesion."""
    first = stack.first_frame
    label = " ".join(first.get_key(("SeriesDescription", "ProtocolName")))
    has_agent = bool(first.get_text("ContrastBolusAgent") or ENHANCEMENT_PATTERN.search(label))
    return (*first.get_key(STUDY_KEYWORDS), contrast, str(has_agent))
