"""Detection of defects that cannot be repaired, from a scan and its reconstruction."""
