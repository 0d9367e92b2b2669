"""The HTML report of a scan, as text and in a real browser."""

import base64
import io
import os
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.ui import WebDriverWait

import ksurf
from ksurf.core.geometry import AxisTransform
from tests import writers
from tests.phantoms import compute_world_coordinates, create_blob

BROWSER_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1300,1000",
)
MARKUP_TEXT = "</script><img src=x onerror=alert(1)> {{ 7*7 }}"
READ_CANVAS = "return document.getElementById(arguments[0]).toDataURL().split(',')[1]"
SET_CONTROL = """const control = document.forms.viewer.elements[arguments[0]];
control[control.type === "checkbox" ? "checked" : "value"] = arguments[1];
control.dispatchEvent(new Event("input", {bubbles: true}))"""
LUMA_WEIGHTS = (0.299, 0.587, 0.114)


@pytest.fixture(scope="module")
def report_path(noisy_volume, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    flipped_volume = noisy_volume.reorient(AxisTransform(flipped=(True, False, False)))
    result = ksurf.enhance(writers.write_ismrmrd_2d(flipped_volume, directory)[0])
    metadata = msgspec.structs.replace(
        result.metadata, assumptions=["Check `voxel_size`."], warnings=["Check `fourier`.", MARKUP_TEXT]
    )
    invented_lesion = create_blob(compute_world_coordinates(result.enhanced.grid), (15, 14, 6), (5, 5, 8))
    enhanced = replace(result.enhanced, data=(result.enhanced.data - 30 * invented_lesion).astype(np.float32))
    replace(result, enhanced=enhanced, metadata=metadata).save(directory, "Zoë 1", report=True)
    return directory / "Zoë 1_report.html"


@pytest.fixture(scope="module")
def browser(find_program, report_path):
    options = webdriver.ChromeOptions()
    options.binary_location = find_program("chromium")
    for flag in (*BROWSER_FLAGS, f"--user-data-dir={report_path.parent / 'profile'}"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root otherwise
    with webdriver.Chrome(options, webdriver.ChromeService(find_program("chromedriver"))) as driver:
        driver.get(report_path.as_uri())
        yield driver


@pytest.fixture
def viewer(browser):
    """The browser with a freshly loaded report."""
    browser.refresh()
    wait_for_drawing(browser)
    return browser


def wait_for_drawing(viewer):
    WebDriverWait(viewer, 60, 0.02).until(lambda driver: driver.find_element("css selector", "body[data-ready]"))


def read_pixels(viewer, canvas="axial-result"):
    wait_for_drawing(viewer)
    content = base64.b64decode(viewer.execute_script(READ_CANVAS, canvas))
    return np.array(Image.open(io.BytesIO(content)).convert("RGB"), int)


def set_controls(viewer, **values):
    for name, value in values.items():
        viewer.execute_script(SET_CONTROL, name, value)


def read_number(viewer, name):
    wait_for_drawing(viewer)
    return float(viewer.find_element("name", name).get_property("value"))


def locate_marker(pixels):
    """Return the offset of the brightest region from the center of the canvas, to the right and down."""
    return (np.argwhere(pixels[..., 0] > 240).mean(axis=0) - np.array(pixels.shape[:2]) / 2)[::-1]


def click_marker(viewer):
    canvas = viewer.find_element("id", "axial-result")
    offset = locate_marker(read_pixels(viewer))
    webdriver.ActionChains(viewer, duration=10).move_to_element_with_offset(canvas, *offset).click().perform()


def drag_pointer(viewer, x_offset, y_offset):
    canvas = viewer.find_element("id", "axial-result")
    webdriver.ActionChains(viewer, duration=10).drag_and_drop_by_offset(canvas, x_offset, y_offset).perform()


def test_diagnostics_name_command_line_options(report_path):
    html = report_path.read_text(encoding="utf-8")
    assert "Check --voxel-size." in html
    assert "Check --fourier." in html


@pytest.mark.external
class TestInBrowser:
    def test_report_loads_no_resource_and_logs_no_error(self, viewer):
        assert viewer.execute_script("return performance.getEntriesByType('resource').length") == 0
        assert viewer.get_log("browser") == []

    def test_markup_in_a_warning_is_escaped(self, viewer):
        assert viewer.find_elements("class name", "warning")[-1].text == MARKUP_TEXT

    def test_sampling_mask_is_shown(self, viewer):
        assert viewer.find_element("id", "mask").get_property("naturalWidth") == 45

    def test_name_is_shown_but_not_stored(self, viewer, report_path):
        assert viewer.find_element("tag name", "h1").text == "ksurf report: Zoë 1"
        assert "Zoë" not in report_path.read_text(encoding="utf-8")

    @pytest.mark.parametrize("canvas", ["axial-scan", "axial-result", "coronal-scan", "coronal-result"])
    def test_left_marker_is_on_the_side_of_the_left_label(self, viewer, canvas):
        click_marker(viewer)
        set_controls(viewer, crosshair=False)
        labels = viewer.find_elements("css selector", f"#{canvas} ~ .orientation-label")[:2]
        assert [label.text for label in labels] == ["L", "R"]
        for expected_sign in (1, -1):  # radiological at first
            assert np.sign(locate_marker(read_pixels(viewer, canvas))[0]) == expected_sign
            assert np.sign(labels[0].rect["x"] - labels[1].rect["x"]) == expected_sign
            set_controls(viewer, radiological=False)

    def test_click_moves_the_crosshair_in_every_plane_and_shows_the_values(self, viewer):
        assert read_number(viewer, "result-value") == pytest.approx(100, abs=15)
        click_marker(viewer)
        for name in ("scan-value", "result-value"):
            assert read_number(viewer, name) == pytest.approx(200, abs=30)
        assert locate_marker(read_pixels(viewer, "sagittal-result"))[0] < 0  # anterior

    def test_scan_is_interpolated_unless_switched_off(self, viewer):
        interpolated = read_pixels(viewer, "coronal-scan")
        set_controls(viewer, interpolation=False)
        repeated = read_pixels(viewer, "coronal-scan")
        assert (np.diff(repeated, axis=0) == 0).mean() > (np.diff(interpolated, axis=0) == 0).mean() + 0.05

    def test_wipe_starts_off_the_midline_and_joins_both_images(self, viewer):
        set_controls(viewer, layout="wipe", crosshair=False)
        assert abs(read_number(viewer, "wipe") - 50) > 10
        images = []
        for percent in (100, 0, 40):
            set_controls(viewer, wipe=percent)
            images.append(read_pixels(viewer))
        scan, result, wiped = images
        column = round(0.4 * wiped.shape[1])
        assert (scan != result)[:, 2:-2].any()
        np.testing.assert_array_equal(wiped[:, : column - 2], scan[:, : column - 2])
        np.testing.assert_array_equal(wiped[:, column + 2 :], result[:, column + 2 :])

    def test_zoom_enlarges_and_pan_moves_and_reset_restores(self, viewer):
        initial = read_pixels(viewer)
        set_controls(viewer, zoom=1.5, tool="pan")
        zoomed = read_pixels(viewer)
        assert (zoomed[..., 0] > 240).sum() == pytest.approx(1.5**2 * (initial[..., 0] > 240).sum(), rel=0.15)
        drag_pointer(viewer, -30, 20)
        np.testing.assert_allclose(locate_marker(read_pixels(viewer)) - locate_marker(zoomed), (-30, 20), atol=1.5)
        viewer.find_element("css selector", "[type=reset]").click()
        np.testing.assert_array_equal(read_pixels(viewer), initial)

    def test_dragging_changes_window_and_level(self, viewer):
        initial = read_pixels(viewer, "axial-scan")
        set_controls(viewer, tool="window")
        drag_pointer(viewer, -40, 60)
        assert read_number(viewer, "width") < 90
        assert read_pixels(viewer, "axial-scan").mean() < 0.8 * initial.mean()

    @pytest.mark.parametrize(("plane", "axis"), [("axial", 2), ("coronal", 1), ("sagittal", 0)])
    def test_scrolling_changes_the_slice(self, viewer, plane, axis):
        initial_pixels = read_pixels(viewer, f"{plane}-result")
        expected_index = read_number(viewer, f"slice-{axis}") - 1
        origin = ScrollOrigin.from_element(viewer.find_element("id", f"{plane}-result"))
        webdriver.ActionChains(viewer).scroll_from_origin(origin, 0, 100).perform()
        WebDriverWait(viewer, timeout=10).until(lambda _: read_number(viewer, f"slice-{axis}") == expected_index)
        assert (read_pixels(viewer, f"{plane}-result") != initial_pixels).any()

    @pytest.mark.parametrize("overlay", ["uncertainty", "disagreement"])
    def test_overlay_colors_the_result_without_dimming_it(self, viewer, overlay):
        set_controls(viewer, crosshair=False)
        plain = read_pixels(viewer)
        set_controls(viewer, overlay=overlay, opacity=100)
        colored = read_pixels(viewer)
        assert not np.ptp(plain, axis=2).any()
        assert np.ptp(colored, axis=2).max() > 10
        assert ((colored - plain) @ LUMA_WEIGHTS).min() > -4  # rounding, and the overshoot of the interpolation
