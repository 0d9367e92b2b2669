"""The DICOM node: receiving, spooling, enhancing and forwarding."""
