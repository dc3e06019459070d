// A canvas that pans and zooms, by pointer and by keyboard. It draws only when something changed.

import { fill, h } from "../lib/dom.js";
import { palette } from "../lib/theme.js";

const ZOOM_STEP = 1.5;
const PAN_STEP = 80;
const CLICK_SLACK = 4;
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** One direction of the view: which stretch of the scene lies between two pixels. */
class Axis {
  from = 0;
  scale = 1;

  resize(start, end, extent) {
    Object.assign(this, { start, end, extent, pixels: Math.max(1, end - start) });
  }

  get span() {
    return this.pixels / this.scale;
  }

  toPixel(position) {
    return this.start + (position - this.from) * this.scale;
  }

  toScene(pixel) {
    return this.from + (pixel - this.start) / this.scale;
  }

  shows(low, high) {
    return high >= this.from && low <= this.from + this.span;
  }

  moveTo(from) {
    const slack = this.extent - this.span;
    this.from = slack < 0 ? slack / 2 : clamp(from, 0, slack);
  }

  zoomTo(scale, pixel) {
    const anchor = this.toScene(pixel);
    this.scale = scale;
    this.moveTo(anchor - (pixel - this.start) / scale);
  }
}

/**
 * A scene has a `label`, a `width` and `height` in its own units, and optionally a `margin` in
 * pixels. `scales(view)` gives the least and greatest scale of each axis. `draw(pen, view)` paints
 * it, `itemAt(x, y, view)` finds what lies at a pixel, and `describe(item)` gives a tooltip's lines.
 */
export class Viewport {
  x = new Axis();
  y = new Axis();
  #zoom = 1;
  #frame = 0;
  #drag = null;
  #wanted = null;

  constructor(scene, { signal, onPick, onStep }) {
    Object.assign(this, { scene, onPick, onStep, color: palette() });
    const label = `${scene.label}. Arrows pan, plus and minus zoom, 0 fits, N and P select the next and previous.`;
    this.canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": label });
    this.tooltip = h("div.tooltip", { hidden: true });
    const button = (name, text, onclick) =>
      h("button", { "aria-label": name, title: name, onclick }, text);
    this.element = h(
      "div.viewport",
      this.canvas,
      this.tooltip,
      h(
        "div.switcher.zoom",
        button("Zoom in", "+", () => this.zoomBy(ZOOM_STEP)),
        button("Zoom out", "−", () => this.zoomBy(1 / ZOOM_STEP)),
        button("Fit to the view", "Fit", () => this.zoomBy(0)),
      ),
    );
    this.#listen(signal);
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  zoomBy(factor, atX = this.width / 2, atY = this.height / 2) {
    const { x, y } = this.scene.scales(this);
    this.#zoom = clamp(this.#zoom * factor, 1, Math.max(1, x[1] / x[0]));
    this.x.zoomTo(x[0] * this.#zoom, atX);
    this.y.zoomTo(Math.min(y[0] * this.#zoom, Math.max(...y)), atY);
    this.redraw();
  }

  panBy(dx, dy) {
    this.x.moveTo(this.x.from - dx / this.x.scale);
    this.y.moveTo(this.y.from - dy / this.y.scale);
    this.redraw();
  }

  /** Bring a box of the scene to the middle, at least `pixels` wide. */
  reveal(box, pixels) {
    this.#wanted = this.width ? null : [box, pixels];
    if (!this.width) return;
    if (box.width) this.zoomBy(Math.max(1, pixels / (box.width * this.x.scale)));
    this.x.moveTo(box.x + box.width / 2 - this.x.span / 2);
    this.y.moveTo(box.y + box.height / 2 - this.y.span / 2);
    this.redraw();
  }

  #resize() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (!width) return;
    const { left = 0, top = 0, right = 0, bottom = 0 } = this.scene.margin ?? {};
    Object.assign(this, { width, height });
    this.canvas.width = Math.round(width * devicePixelRatio);
    this.canvas.height = Math.round(height * devicePixelRatio);
    this.x.resize(left, width - right, this.scene.width);
    this.y.resize(top, height - bottom, this.scene.height);
    this.zoomBy(1);
    if (this.#wanted) this.reveal(...this.#wanted);
    this.#draw();
  }

  #draw() {
    this.#frame = 0;
    if (!this.width) return;
    const pen = this.canvas.getContext("2d");
    pen.reset();
    pen.scale(this.canvas.width / this.width, this.canvas.height / this.height);
    pen.textBaseline = "middle";
    this.scene.draw(pen, this);
  }

  #listen(signal) {
    const observer = new ResizeObserver(() => this.#resize());
    observer.observe(this.canvas);
    signal.addEventListener("abort", () => observer.disconnect());
    const recolor = () => {
      this.color = palette();
      this.redraw();
    };
    addEventListener("themechange", recolor, { signal });
    const on = (type, handle) => this.canvas.addEventListener(type, handle, { passive: false });
    on("keydown", (event) => this.#press(event));
    on("wheel", (event) => this.#wheel(event));
    on("dblclick", (event) => this.zoomBy(ZOOM_STEP ** 2, event.offsetX, event.offsetY));
    on("pointermove", (event) => this.#move(event));
    on("pointerleave", () => (this.tooltip.hidden = true));
    on("pointercancel", () => (this.#drag = null));
    on("pointerdown", ({ button, pointerId, offsetX, offsetY }) => {
      if (button !== 0) return;
      this.canvas.setPointerCapture(pointerId);
      this.#drag = { x: offsetX, y: offsetY, distance: 0 };
    });
    on("pointerup", ({ offsetX, offsetY }) => {
      if (this.#drag?.distance < CLICK_SLACK)
        this.onPick(this.scene.itemAt(offsetX, offsetY, this));
      this.#drag = null;
    });
  }

  #wheel(event) {
    const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    // With nothing left to zoom out of, the wheel scrolls the page.
    if (this.#zoom === 1 && event.deltaY > 0 && !event.ctrlKey) return;
    event.preventDefault();
    this.tooltip.hidden = true;
    if (isSideways) this.panBy(-event.deltaX, 0);
    else
      this.zoomBy(
        Math.exp(-event.deltaY / (event.ctrlKey ? 150 : 400)),
        event.offsetX,
        event.offsetY,
      );
  }

  #move({ offsetX: x, offsetY: y }) {
    const drag = this.#drag;
    const item = drag ? null : this.scene.itemAt(x, y, this);
    this.tooltip.hidden = !item;
    this.canvas.classList.toggle("pointing", Boolean(item));
    if (drag) {
      this.panBy(x - drag.x, y - drag.y);
      this.#drag = { x, y, distance: drag.distance + Math.hypot(x - drag.x, y - drag.y) };
    } else if (item) {
      const [title, detail] = this.scene.describe(item);
      fill(this.tooltip, h("strong", title), h("div", detail));
      const left = clamp(x + 14, 0, this.width - this.tooltip.offsetWidth);
      const top = y > this.height / 2 ? y - this.tooltip.offsetHeight - 10 : y + 18;
      this.tooltip.style.translate = `${left}px ${top}px`;
    }
  }

  #press(event) {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in ARROWS) this.panBy(ARROWS[key][0] * PAN_STEP, ARROWS[key][1] * PAN_STEP);
    else if (key === "+" || key === "=") this.zoomBy(ZOOM_STEP);
    else if (key === "-") this.zoomBy(1 / ZOOM_STEP);
    else if (key === "0") this.zoomBy(0);
    else if (key.toLowerCase() === "n") this.onStep(1);
    else if (key.toLowerCase() === "p") this.onStep(-1);
    else if (key === "Escape") this.onPick(null);
    else return;
    event.preventDefault();
  }
}
