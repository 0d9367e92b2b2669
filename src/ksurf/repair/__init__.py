"""Detection and repair of acquisition and export defects before reconstruction, without PyTorch."""
