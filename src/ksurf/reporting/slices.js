// Decoding, sampling and coloring of the report's volumes. `_Layer` in scan_report.py defines a layer.
"use strict";
const ROUNDING_OFFSET = 0.501; // as in display.py
const GRID_TOLERANCE = 1e-3; // of a voxel
const OPAQUE = 255;
const LUMA_WEIGHTS = [0.299, 0.587, 0.114];

async function decodeLayer(layer) {
  const binary = atob(layer.voxels);
  const compressed = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) compressed[index] = binary.charCodeAt(index);
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("gzip"));
  layer.codes = new Uint16Array(await new Response(stream).arrayBuffer());
}

// Return the [index, weight] pairs of Catmull-Rom or nearest-neighbor interpolation along one axis.
function listTaps(position, size, isInterpolated) {
  const nearest = Math.floor(position + ROUNDING_OFFSET);
  if (nearest < 0 || nearest >= size) return [];
  if (!isInterpolated || Math.abs(position - nearest) < GRID_TOLERANCE) return [[nearest, 1]];
  const first = Math.floor(position) - 1;
  return [first, first + 1, first + 2, first + 3].map((index) => {
    const distance = Math.abs(position - index);
    const weight =
      distance < 1 ? (1.5 * distance - 2.5) * distance ** 2 + 1 : ((2.5 - 0.5 * distance) * distance - 4) * distance + 2;
    return [Math.min(Math.max(index, 0), size - 1), weight];
  });
}

// Return the value of `layer` at a voxel of the display grid, or 0 outside the layer.
function sampleLayer(layer, [x, y, z], isInterpolated) {
  const { shape, codes, levels } = layer;
  const [xTaps, yTaps, zTaps] = layer.displayToLayer.map((row, axis) =>
    listTaps(row[0] * x + row[1] * y + row[2] * z + row[3], shape[axis], isInterpolated),
  );
  let value = 0;
  for (const xTap of xTaps) {
    for (const yTap of yTaps) {
      const offset = (xTap[0] * shape[1] + yTap[0]) * shape[2];
      for (const zTap of zTaps) value += xTap[1] * yTap[1] * zTap[1] * levels[codes[offset + zTap[0]]];
    }
  }
  return value;
}

// Return a slice in row-major order, with the first of the other two axes along the rows.
function sampleSlice(layer, displayShape, sliceAxis, sliceIndex, isInterpolated) {
  const [horizontalAxis, verticalAxis] = [0, 1, 2].filter((axis) => axis !== sliceAxis);
  const width = displayShape[horizontalAxis];
  const voxel = [sliceIndex, sliceIndex, sliceIndex];
  return new Float32Array(width * displayShape[verticalAxis]).map((_, pixel) => {
    voxel[horizontalAxis] = pixel % width;
    voxel[verticalAxis] = Math.floor(pixel / width);
    return sampleLayer(layer, voxel, isInterpolated);
  });
}

// Return what an overlay adds to red, green and blue. The luma of the sum is 0, so that the anatomy is not dimmed.
// The color runs from none through yellow to red, and for negative values through cyan to blue.
function computeTint(value, [lowest, highest]) {
  const fraction = Math.min(Math.max((Math.abs(value) - lowest) / (highest - lowest), 0), 1);
  const color = value > 0 ? [255, 255 * (1 - fraction), 0] : [0, 255 * (1 - fraction), 255];
  const luma = color.reduce((sum, channel, index) => sum + channel * LUMA_WEIGHTS[index], 0);
  return color.map((channel) => Math.min(1, 2 * fraction) * (channel - luma));
}

// `overlay` is null, or has `values`, `window` and `opacity`.
function colorSlice(values, width, [black, white], overlay) {
  const image = new ImageData(width, values.length / width);
  values.forEach((value, pixel) => {
    const gray = 255 * Math.min(Math.max((value - black) / (white - black), 0), 1);
    const tint = overlay && computeTint(overlay.values[pixel], overlay.window);
    // Clipping a channel at white would dim the pixel, so the tint is limited to what fits.
    const opacity = tint && Math.min(overlay.opacity, (255 - gray) / Math.max(...tint, 1));
    for (let channel = 0; channel < 3; channel++) {
      image.data[4 * pixel + channel] = tint ? gray + opacity * tint[channel] : gray;
    }
    image.data[4 * pixel + 3] = OPAQUE;
  });
  return image;
}
