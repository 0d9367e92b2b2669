// The viewports and controls of the HTML report. `_ViewerData` in scan_report.py defines its input.
"use strict";
const LINE_COLOR = "#7fd4ff";
const CROSSHAIR_GAP = 12; // in canvas pixels, so that the lines do not cover what they point at
const ZOOM_STEP = 1.2;
const WINDOW_PERCENT_PER_PIXEL = 0.4;
const COLOR_BAR_GRAY = 0.5;

const { displayShape, sliceIndices, layers } = JSON.parse(document.getElementById("viewer-data").textContent);
const form = document.getElementById("viewer");
const controls = form.elements;
const sliceSliders = [0, 1, 2].map((axis) => controls[`slice-${axis}`]);
const sliceCache = new Map();
const sliceCanvas = document.createElement("canvas");
let viewCenter; // in voxels of the display grid
let isDrawScheduled = false;

const getCrosshair = () => sliceSliders.map((slider) => slider.valueAsNumber);
const getPlaneAxes = (sliceAxis) => [0, 1, 2].filter((axis) => axis !== sliceAxis);
const getSliceAxis = (canvas) => Number(canvas.closest("figure").dataset.axis);
const formatValue = (value) => Number(value.toPrecision(3)).toString();

// The sliders are in percent of the initial window's width.
function getGrayWindow() {
  const [black, white] = layers.result.window;
  const [level, width] = [controls.level, controls.width].map((slider) => (slider.value / 100) * (white - black));
  return [black + level - width / 2, black + level + width / 2];
}

function getSlice(name, sliceAxis) {
  const parameters = [getCrosshair()[sliceAxis], controls.interpolation.checked];
  const key = `${name} ${sliceAxis}`;
  if (String(sliceCache.get(key)?.parameters) !== String(parameters)) {
    sliceCache.set(key, { parameters, values: sampleSlice(layers[name], displayShape, sliceAxis, ...parameters) });
  }
  return sliceCache.get(key).values;
}

// Return the transform from slice coordinates, in which voxel i covers [i, i + 1], to canvas pixels.
function computeViewTransform(canvas) {
  const axes = getPlaneAxes(getSliceAxis(canvas));
  const scale = (controls.zoom.value * Math.min(canvas.width, canvas.height)) / Math.max(...displayShape);
  return new DOMMatrix()
    .translate(canvas.width / 2, canvas.height / 2)
    .scale(controls.radiological.checked ? -scale : scale, -scale)
    .translate(...axes.map((axis) => -viewCenter[axis]));
}

function drawLayer(canvas, name, firstColumn) {
  const sliceAxis = getSliceAxis(canvas);
  const overlayName = name === "result" && controls.overlay.value;
  const overlay = overlayName && {
    values: getSlice(overlayName, sliceAxis),
    window: layers[overlayName].window,
    opacity: controls.opacity.value / 100,
  };
  [sliceCanvas.width, sliceCanvas.height] = getPlaneAxes(sliceAxis).map((axis) => displayShape[axis]);
  const image = colorSlice(getSlice(name, sliceAxis), sliceCanvas.width, getGrayWindow(), overlay || null);
  sliceCanvas.getContext("2d").putImageData(image, 0, 0);
  const context = canvas.getContext("2d");
  context.save();
  context.beginPath();
  context.rect(firstColumn, 0, canvas.width, canvas.height);
  context.clip();
  context.setTransform(computeViewTransform(canvas));
  context.imageSmoothingQuality = "high";
  context.drawImage(sliceCanvas, 0, 0);
  context.restore();
}

function drawViewport(canvas) {
  [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((size) => size * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.fillRect(0, 0, canvas.width, canvas.height);
  const isWipe = controls.layout.value === "wipe";
  const dividerColumn = Math.round((controls.wipe.value / 100) * canvas.width);
  drawLayer(canvas, isWipe ? "scan" : canvas.dataset.layer, 0);
  if (isWipe) drawLayer(canvas, "result", dividerColumn);
  context.fillStyle = LINE_COLOR;
  if (isWipe) context.fillRect(dividerColumn - 1, 0, 2, canvas.height);
  if (controls.crosshair.checked) {
    const position = getPlaneAxes(getSliceAxis(canvas)).map((axis) => getCrosshair()[axis] + 0.5);
    const { x, y } = new DOMPoint(...position).matrixTransform(computeViewTransform(canvas));
    context.globalAlpha = 0.45;
    for (const sign of [-1, 1]) {
      context.fillRect(x + sign * CROSSHAIR_GAP, y - 0.5, sign * canvas.width * controls.zoom.value, 1);
      context.fillRect(x - 0.5, y + sign * CROSSHAIR_GAP, 1, sign * canvas.height * controls.zoom.value);
    }
  }
}

function drawColorBar() {
  const canvas = document.getElementById("color-bar");
  const layer = layers[controls.overlay.value];
  canvas.parentElement.style.visibility = layer ? "" : "hidden";
  if (!layer) return;
  const highest = layer.window[1];
  const lowest = layer.levels[0] < 0 ? -highest : 0;
  const values = Float32Array.from({ length: canvas.width }, (_, x) => lowest + ((highest - lowest) * x) / canvas.width);
  const overlay = { values, window: layer.window, opacity: controls.opacity.value / 100 };
  canvas.getContext("2d").putImageData(colorSlice(values.map(() => COLOR_BAR_GRAY), canvas.width, [0, 1], overlay), 0, 0);
  [controls["overlay-lowest"].value, controls["overlay-highest"].value] = [lowest, highest].map(formatValue);
}

function drawViewer() {
  isDrawScheduled = false;
  Object.assign(form.dataset, { layout: controls.layout.value, plane: controls.plane.value });
  form.classList.toggle("radiological", controls.radiological.checked);
  for (const canvas of form.querySelectorAll("figure canvas")) if (canvas.clientWidth) drawViewport(canvas);
  drawColorBar();
  for (const [name, layer] of Object.entries(layers)) {
    controls[`${name}-value`].value = formatValue(sampleLayer(layer, getCrosshair(), controls.interpolation.checked));
  }
  controls["window-value"].value = getGrayWindow().map(formatValue).join(" to ");
  getCrosshair().forEach((index, axis) => (controls[`slice-${axis}-value`].value = `${index + 1} of ${displayShape[axis]}`));
  document.body.dataset.ready = "true";
}

function scheduleDraw() {
  delete document.body.dataset.ready;
  if (!isDrawScheduled) requestAnimationFrame(drawViewer);
  isDrawScheduled = true;
}

// Return the slice coordinates under a position in the page.
function locatePointer(canvas, clientX, clientY) {
  const box = canvas.getBoundingClientRect();
  const pixel = new DOMPoint((clientX - box.left) * devicePixelRatio, (clientY - box.top) * devicePixelRatio);
  const { x, y } = pixel.matrixTransform(computeViewTransform(canvas).inverse());
  return [x, y];
}

function handleDrag(event, previous) {
  const canvas = event.currentTarget;
  const axes = getPlaneAxes(getSliceAxis(canvas));
  const position = locatePointer(canvas, event.clientX, event.clientY);
  const tool = event.buttons === 2 ? "window" : event.buttons === 4 || event.shiftKey ? "pan" : controls.tool.value;
  if (tool === "crosshair") {
    axes.forEach((axis, index) => (sliceSliders[axis].value = Math.floor(position[index])));
  } else if (tool === "pan") {
    const previousPosition = locatePointer(canvas, previous.clientX, previous.clientY);
    axes.forEach((axis, index) => (viewCenter[axis] -= position[index] - previousPosition[index]));
  } else if (tool === "window") {
    controls.width.valueAsNumber += WINDOW_PERCENT_PER_PIXEL * (event.clientX - previous.clientX);
    controls.level.valueAsNumber += WINDOW_PERCENT_PER_PIXEL * (event.clientY - previous.clientY);
  } else {
    controls.layout.value = "wipe";
    controls.wipe.value = (100 * (event.clientX - canvas.getBoundingClientRect().left)) / canvas.clientWidth;
  }
  scheduleDraw();
}

// Zoom about the crosshair, which so stays in view in every plane.
function updateZoom() {
  const ratio = controls.zoom.dataset.previous / controls.zoom.value;
  viewCenter = getCrosshair().map((index, axis) => index + 0.5 + ratio * (viewCenter[axis] - index - 0.5));
  controls.zoom.dataset.previous = controls.zoom.value;
}

function handleWheel(event) {
  event.preventDefault();
  if (event.ctrlKey) {
    controls.zoom.valueAsNumber *= ZOOM_STEP ** -Math.sign(event.deltaY);
    updateZoom();
  } else {
    sliceSliders[getSliceAxis(event.currentTarget)].valueAsNumber -= Math.sign(event.deltaY);
  }
  scheduleDraw();
}

function resetView() {
  viewCenter = displayShape.map((size) => size / 2);
  controls.zoom.dataset.previous = controls.zoom.defaultValue;
  scheduleDraw();
}

function initializeViewer() {
  sliceSliders.forEach((slider, axis) => Object.assign(slider, { max: displayShape[axis] - 1, defaultValue: sliceIndices[axis] }));
  for (const canvas of form.querySelectorAll("figure canvas")) {
    let previousEvent;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      handleDrag(event, (previousEvent = event));
    });
    canvas.addEventListener("pointermove", (event) => {
      if (canvas.hasPointerCapture(event.pointerId)) handleDrag(event, previousEvent);
      previousEvent = event;
    });
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("wheel", handleWheel, { passive: false });
  }
  controls.zoom.addEventListener("input", updateZoom);
  for (const type of ["input", "change"]) form.addEventListener(type, scheduleDraw);
  form.addEventListener("reset", resetView);
  addEventListener("resize", scheduleDraw);
  form.reset();
}

// The name may identify the patient, so it is taken from the address and is not stored in the file.
const resultName = decodeURIComponent(location.pathname.split("/").pop()).replace(/(_report)?\.html?$/i, "");
document.title = document.querySelector("h1").textContent = `ksurf report: ${resultName}`;
Promise.all(Object.values(layers).map(decodeLayer)).then(initializeViewer);
