"""ISMRMRD streams, encoded independently of the server's code."""

import struct

import h5py

CONFIG = struct.pack("<H1024s", 1, b"default")
CLOSE = struct.pack("<H", 4)


def encode_file(path):
    """Return what a client sends for the ISMRMRD file `path`."""
    with h5py.File(path) as file:
        xml = file["dataset/xml"][0]
        readouts = [
            struct.pack("<H", 1008) + record["head"].tobytes() + record["traj"].tobytes() + record["data"].tobytes()
            for record in file["dataset/data"][:]
        ]
    return b"".join([CONFIG, struct.pack("<HI", 3, len(xml) + 1), xml, b"\0", *readouts, CLOSE])
