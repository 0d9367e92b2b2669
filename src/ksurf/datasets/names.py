"""The contrast and the person that the file name of a high-field scan states."""

import re
from pathlib import Path

from ksurf.core.contrasts import CONTRAST_NAMES, ContrastName
from ksurf.datasets.brain_masks import NIFTI_SUFFIX
from ksurf.io.contrast_labels import find_named_contrasts

# Locates the contrast in a name, and decides where `find_named_contrasts` does not.
# The value of a BIDS entity (`ses-t2`) and the target of a registration (`FLAIR_to_T1`) are not the scan's contrast.
CONTRAST_TOKEN = re.compile(
    r"(?<![a-z])(?<!sub-)(?<!ses-)(?<!space-)(?<![_. -](?:to|in|on)[_. -])"
    r"(?:(?P<T1w>t1w?(?:[_. -]?flair)?|mprage)|(?P<FLAIR>(?:t2w?[_. -]?)?flair(?:[_. -]?t2w?)?|t2f)|(?P<T2w>t2w?))"
    r"(?![a-z0-9])",
    re.IGNORECASE,
)
SEPARATORS = "_. -"


def get_file_contrast(path: Path) -> ContrastName:
    """Return the contrast that the name of `path` states, or T1w if it states none."""
    return find_file_contrast(path) or "T1w"


def find_file_contrast(path: Path) -> ContrastName | None:
    """Return the contrast that the name of `path` states; of several, the last."""
    named_contrasts = find_named_contrasts(NIFTI_SUFFIX.sub("", path.name))
    candidates = [name for name in CONTRAST_NAMES if name in named_contrasts]
    if len(candidates) == 1:
        return candidates[0]
    match = _find_last_contrast_token(path.name)
    return next((name for name in CONTRAST_NAMES if match and match[name]), None)


def get_person_key(path: Path) -> tuple[str, ...]:
    """Return a key that is equal for one person's scans of different contrasts: the path without the contrast."""
    stem = NIFTI_SUFFIX.sub("", path.name)
    if match := _find_last_contrast_token(stem):
        prefix = stem[: match.start()]
        # After a numbered prefix follows a description (p01_t2_tse); otherwise, the identifier (T2w_p01).
        stem = prefix if re.search(r"\d", prefix) else prefix + stem[match.end() :]
    directory_names = [name for name in path.parts[:-1] if not CONTRAST_TOKEN.fullmatch(name)]
    return (*directory_names, stem.strip(SEPARATORS).casefold())


def _find_last_contrast_token(name: str) -> re.Match[str] | None:
    matches = list(CONTRAST_TOKEN.finditer(name))
    return matches[-1] if matches else None
