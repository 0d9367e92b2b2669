"""Estimation of the true resolution of a resampled or zero-filled image, and recovery of its acquired samples."""
