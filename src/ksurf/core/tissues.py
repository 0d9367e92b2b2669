"""The tissue classes that the cascade predicts."""

# The index of a name is its label and its channel. "csf" excludes the lateral ventricles.
TISSUE_NAMES = ("background", "csf", "grey_matter", "white_matter", "lateral_ventricles")
# The volumes that are reported. "brain" is gray and white matter.
VOLUME_NAMES = ("brain", *TISSUE_NAMES[1:])
