"""Network services: the DICOM node and the MRD server."""
