"""Fusion of the reconstructions of several scans of one head."""
