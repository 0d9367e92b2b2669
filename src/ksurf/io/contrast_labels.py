"""Recognition of contrast names in free text: series descriptions, protocol names and file names."""

import re

from ksurf.core.contrasts import ContrastName, OtherContrastName

type AnyContrastName = ContrastName | OtherContrastName

# BIDS entities whose value is an arbitrary label, as in sub-T1, ses-T2 or space-T1w.
ENTITY_PATTERN = re.compile(
    r"(?<![a-z0-9])(sub|ses|task|acq|ce|rec|run|mod|space|from|to|desc|label)-[a-z0-9+]+", re.IGNORECASE
)
CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=T[12]|FLAIR|Flair)")
# Subject and time-point labels: "visit T1", and "PD 012" for a patient with Parkinson's disease.
IDENTIFIER_PATTERN = re.compile(r"\b(?:(?:sub|subj|ses|sess|session|visit|wave|tp|time|time ?point) t[12]|pd \d+)\b")
# Affixes that consoles attach without a separator, as in AXT1POST and sT2W.
PREFIX = r"\b(?:ax|axi|axial|tra|sag|cor|[23]d)?"
SUFFIX = r"(?:w|wi|weighted)?(?:ax|axi|tra|sag|cor|[23]d|[ft]?se|c|ce|gd|pre|post)?\b"
# Words that may stand between a weighting and its qualifier, as in t1_tirm_tra_dark-fluid.
INFIX = r"(?:w|wi)? ?(?:(?:weighted|ax|axi|axial|tra|sag|sagittal|cor|coronal|[23]d|[ft]?se|tirm|ir|space|spc|fs) )*"
FLUID_ATTENUATION = r"(?:flair|dark ?fluid|da fl|fluid attenuated)"
# In order of precedence: a match is removed from the text, so that "T2 FLAIR" does not also count as T2w.
TERMS: tuple[tuple[str, tuple[AnyContrastName, ...]], ...] = (
    (r"(?:t[12]|r[12]|b[01]|pd|field) ?(?:star ?)?(?:map|mapping)|t1 ?rho", ("map",)),
    (f"t1{INFIX}{FLUID_ATTENUATION}", ("T1w",)),
    (f"(?:t2{INFIX})?(?:tirm )?{INFIX}{FLUID_ATTENUATION}(?: t2w?)?", ("FLAIR",)),
    (f"(?:t2(?: ?star)?{INFIX})?(?:swi|swan)", ("SWI",)),
    (f"t2 ?star|t2s|t2{INFIX}(?:gre|ffe|fl[23]d|hemo)", ("T2*",)),
    (f"(?:t2{INFIX})?stir", ("STIR",)),
    (f"t2{INFIX}(?:tirm|ir)", ("FLAIR", "STIR")),
    (f"(?:t2{INFIX})?(?:ciss|ci3d|fiesta|trufi|truefisp|bssfp|bffe)", ("bSSFP",)),
    ("double inversion|(?:t2|[23]d|space|spc|cube) dir", ("DIR",)),
    ("(?:(?:dwi|dti|diff|diffusion) )?adc", ("ADC",)),
    ("dwi|dti|diffusion|ep2d diff", ("DWI",)),
    ("pdt2", ("PD", "T2w")),
    ("pd|proton density", ("PD",)),
    ("bold|fmri", ("BOLD",)),
    ("p?c?asl", ("ASL",)),
    ("tof|mra|angio", ("MRA",)),
    ("t1|mp ?rage", ("T1w",)),
    ("t2", ("T2w",)),
)


def find_named_contrasts(label: str) -> frozenset[AnyContrastName]:
    """Return each contrast that `label` names. Several mean that it is ambiguous, as "FLAIR_to_T1" is."""
    text = CAMEL_CASE_BOUNDARY.sub(" ", ENTITY_PATTERN.sub(" ", label)).lower().replace("*", "star ")
    text = IDENTIFIER_PATTERN.sub(" ", re.sub(r"[\W_]+", " ", text))
    names: set[AnyContrastName] = set()
    for pattern, term_names in TERMS:
        text, match_count = re.subn(f"{PREFIX}(?:{pattern}){SUFFIX}", "|", text)
        if match_count:
            names.update(term_names)
    return frozenset(names)
