"""Translation of the Python parameters that messages name into command-line options.

A message names a parameter in backticks, alone or with a value: `voxel_size`, `axes="x,y,z"`, `force=True`. Library
callers see that text. The command line shows --voxel-size, --axes x,y,z and --force.
"""

import re

PARAMETER_PATTERN = re.compile(r"""`(?P<name>[a-z_]+)(?:=(?P<quote>["']?)(?P<value>[^`]*?)(?P=quote))?`""")
REGULAR_PARAMETERS = (
    "any_body_part axes baseline coils contrast device dicom force fourier fov highfield lesions like line_seconds "
    "keep_contrast resolution fuse segment planes motion host port timeout quiet_period spool_limit retention "
    "tls_certificate tls_key tls_authority "
    "mask matrix method minutes model outputs pattern phase_axis profile_only rate real recipe report scale scanner "
    "scans scheduler seed select start steps thickness threads trajectory unknown_orientation voxel_size "
    "worker_timeout xform"
)
OPTIONS = {name: f"--{name.replace('_', '-')}" for name in REGULAR_PARAMETERS.split()} | {
    "repair": "--no-repair",
    "folder": "--output",
    "kspace": "--save-kspace",
    "variance": "--save-variance",
    "participant_labels": "--participant-label",
    "session_labels": "--session-label",
}


def format_for_cli(message: str) -> str:
    """Return `message` with each parameter in `OPTIONS` spelled as its option."""

    def format_option(match: re.Match[str]) -> str:
        option = OPTIONS.get(match["name"])
        if option is None:
            return match[0]
        value = match["value"]
        if value in (None, "True") or (value == "False" and option.startswith("--no-")):
            return option
        value = re.sub(r"^\((.*)\)$", lambda sequence: sequence[1].replace(" ", ""), value)
        return f"{option}={value}" if value.startswith(("-", "+")) else f"{option} {value}"

    return PARAMETER_PATTERN.sub(format_option, message)
