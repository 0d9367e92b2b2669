"""The MRD server, against `enhance` on the same file."""

import socket
import struct

import ismrmrd
import numpy as np
import pytest
from nibabel.affines import apply_affine

import ksurf
from tests import writers
from tests.orthanc import LOOPBACK
from tests.phantoms import MARKER, create_oblique_grid, create_phantom, locate_marker
from tests.servers.streams import CLOSE, CONFIG, encode_file
from tests.writers.common import RAS_TO_LPS

TIMEOUT = 120


@pytest.fixture(scope="module")
def port():
    with ksurf.serve_mrd(0, timeout=TIMEOUT) as port:
        yield port


@pytest.fixture(scope="module")
def stream(noisy_volume, tmp_path_factory):
    return encode_file(writers.write_ismrmrd_2d(noisy_volume, tmp_path_factory.mktemp("mrd"))[0])


def encode_slices(volume):
    affine = RAS_TO_LPS @ volume.affine
    directions = (affine[:3, :3] / volume.grid.voxel_mm).T
    messages = []
    for index in np.random.default_rng(0).permutation(volume.shape[2]):
        image = ismrmrd.Image.from_array(
            volume.data[..., index].T.copy(),
            slice=index,
            position=tuple(apply_affine(affine, (*(np.array(volume.shape[:2]) - 1) / 2, index))),
            field_of_view=(*volume.grid.fov_mm[:2], volume.grid.voxel_mm[2]),
            **dict(zip(("read_dir", "phase_dir", "slice_dir"), map(tuple, directions), strict=True)),
        )
        messages.append(struct.pack("<H", 1022) + image.to_bytes())
    return b"".join([CONFIG, *messages, CLOSE])


def exchange_stream(port, content, *, ends_input=True):
    """Send `content`, and return the images and the texts that come back before the close message."""
    images, texts = [], []
    with socket.create_connection((LOOPBACK, port), TIMEOUT) as connection, connection.makefile("rb") as file:
        connection.sendall(content)
        if ends_input:
            connection.shutdown(socket.SHUT_WR)
        while (message_id := file.read(2)) != CLOSE:
            if message_id == struct.pack("<H", 5):
                texts.append(file.read(*struct.unpack("<I", file.read(4))).decode())
            else:
                assert message_id == struct.pack("<H", 1022)
                images.append(ismrmrd.Image.deserialize_from(file.read))
    return images, " ".join(texts)


def stack_images(images, series_index):
    """Return a series as a volume in RAS space, from the headers alone."""
    slices = [image for image in images if image.image_series_index == series_index]
    first = slices[0]
    data = np.stack([image.data[0, 0].T * float(image.meta["RescaleSlope"]) for image in slices], axis=-1)
    affine = np.eye(4)
    affine[:3, :2] = np.transpose([first.read_dir[:], first.phase_dir[:]]) * first.field_of_view[:2] / data.shape[:2]
    affine[:3, 2] = np.subtract(slices[-1].position[:], first.position[:]) / (len(slices) - 1)
    affine[:3, 3] = first.position[:] - affine[:3, :2] @ ((np.array(data.shape[:2]) - 1) / 2)
    return ksurf.Volume(data, RAS_TO_LPS @ affine)


def assert_same_in_world_space(actual, expected, tolerance=1e-3):
    indices = np.indices(actual.shape).reshape(3, -1).T
    expected_indices = apply_affine(np.linalg.solve(expected.affine, actual.affine), indices)
    np.testing.assert_allclose(expected_indices, expected_indices.round(), atol=0.01)
    expected_values = expected.data[tuple(expected_indices.round().astype(int).T)]
    assert actual.data.size == expected.data.size
    np.testing.assert_allclose(actual.data.ravel(), expected_values, atol=tolerance * expected.data.max())


@pytest.mark.parametrize("write_file", [writers.write_ismrmrd_2d, writers.write_ismrmrd_3d])
def test_readouts_give_the_voxels_of_the_file(port, noisy_volume, tmp_path, write_file):
    path = write_file(noisy_volume, tmp_path)[0]
    images, _ = exchange_stream(port, encode_file(path))
    expected = ksurf.enhance(path)
    assert [image.image_series_index for image in images] == sorted(image.image_series_index for image in images)
    assert_same_in_world_space(stack_images(images, 1), expected.enhanced)
    assert_same_in_world_space(stack_images(images, 2), expected.uncertainty)
    np.testing.assert_allclose(locate_marker(stack_images(images, 1)), MARKER, atol=2)


@pytest.mark.parametrize("shape", [(45, 39, 9), (44, 40, 8)])
def test_images_give_the_voxels_of_the_volume(tmp_path, shape):
    volume = create_phantom(create_oblique_grid(shape))
    with ksurf.serve_mrd(0, method="zero-filled", integers=True) as port:
        images, _ = exchange_stream(port, encode_slices(volume))
    expected = ksurf.enhance(writers.write_nifti(volume, tmp_path)[0], model=ksurf.load_model(method="zero-filled"))
    assert images[0].data.dtype == np.uint16
    assert_same_in_world_space(stack_images(images, 1), expected.enhanced)


@pytest.mark.parametrize(
    ("damage_stream", "expected"),
    [
        (lambda _: b"GET / HTTP/1.1\r\n\r\n", "is unknown"),
        (lambda stream: stream[: len(stream) // 2], "ended before its close message"),
        (lambda _: struct.pack("<HI", 3, 2**31), "over the limit"),
        (lambda _: struct.pack("<H", 1008) + b"\xff" * 2 + bytes(32) + b"\xff" * 306, "over the limit"),
        (lambda stream: stream.replace(b"<ismrmrdHeader", b"<<smrmrdHeader"), "ISMRMRD header"),
        (lambda stream: stream[:-2] + stream, "second header"),
    ],
    ids=["other protocol", "dropped", "long text", "large readout", "invalid header", "two scans"],
)
def test_bad_stream_gets_a_message_and_no_image(port, stream, damage_stream, expected):
    images, text = exchange_stream(port, damage_stream(stream))
    assert not images
    assert text.startswith("ERROR")
    assert expected in text


def test_client_is_served_while_another_is_stalled(port, stream):
    with socket.create_connection((LOOPBACK, port)) as stalled:
        stalled.sendall(stream[:5000])
        assert exchange_stream(port, stream)[0]


def test_stalled_client_times_out():
    with ksurf.serve_mrd(0, timeout=0.2, method="zero-filled") as port:
        assert "idle for 0.2 s" in exchange_stream(port, CONFIG, ends_input=False)[1]


def test_port_in_use_is_named(port):
    with pytest.raises(ksurf.KsurfError, match="cannot listen"), ksurf.serve_mrd(port, method="zero-filled"):
        pass
