// A live line chart. Its figure has a <dd> for each series, which shows the latest value.

import { byId, whole } from "./page.js";

const SVG = "http://www.w3.org/2000/svg";

export class Chart {
  /** @type {number[][]} */
  #samples = [];
  #scale = document.createElement("span");
  #series;
  #options;

  /**
   * @param {string} id
   * @param {object} [options]
   * @param {number} [options.slots] How many samples it keeps.
   * @param {boolean} [options.stretch] Spread fewer samples than that over the whole width.
   * @param {number} [options.leastTop] The scale goes at least this high, so noise looks small.
   * @param {(value: number) => string} [options.format]
   */
  constructor(id, { slots = 1000, stretch = false, leastTop = 10, format = whole } = {}) {
    this.#options = { slots, stretch, leastTop, format };
    const figure = byId(id);
    const plot = document.createElementNS(SVG, "svg");
    plot.setAttribute("viewBox", "0 0 100 100");
    plot.setAttribute("preserveAspectRatio", "none");
    plot.ariaHidden = this.#scale.ariaHidden = "true";
    this.#scale.className = "scale";
    this.#series = Array.from(figure.querySelectorAll("dd"), (latest) => {
      const group = plot.appendChild(document.createElementNS(SVG, "g"));
      return { latest, area: addPath(group, "area"), line: addPath(group, "line") };
    });
    figure.append(this.#scale, plot);
  }

  clear() {
    this.#samples = [];
    this.#draw();
  }

  /** @param {number[]} values One for each series. NaN leaves a gap. */
  add(...values) {
    this.#samples = [...this.#samples, values].slice(-this.#options.slots);
    this.#draw();
  }

  #draw() {
    const { slots, stretch, leastTop, format } = this.#options;
    const samples = this.#samples;
    const top = roundUp(Math.max(leastTop, ...samples.flat().filter(Number.isFinite)));
    const step = 100 / Math.max(1, (stretch ? samples.length : slots) - 1);
    this.#scale.textContent = format(top);
    this.#series.forEach(({ latest, area, line }, index) => {
      const values = samples.map((sample) => sample[index] ?? Number.NaN);
      const last = values.at(-1) ?? Number.NaN;
      latest.textContent = Number.isFinite(last) ? format(last) : "–";
      const runs = unbroken(
        values.map((value, at) => [
          100 - (values.length - 1 - at) * step,
          100 - (100 * value) / top,
        ]),
      );
      // `h0` makes a lone sample a dot.
      line.setAttribute("d", runs.map((run) => `M${run.join(" ")}h0`).join(""));
      area.setAttribute("d", runs.map((run) => `M${run.join(" ")}V100H${run[0]?.[0]}z`).join(""));
    });
  }
}

/**
 * @param {SVGElement} group
 * @param {string} name
 */
function addPath(group, name) {
  const path = group.appendChild(document.createElementNS(SVG, "path"));
  path.classList.add(name);
  return path;
}

/** To one significant digit. */
function roundUp(/** @type {number} */ value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return Math.ceil(value / unit) * unit;
}

/** Splits a line at its gaps. */
function unbroken(/** @type {number[][]} */ points) {
  /** @type {number[][][]} */
  const runs = [[]];
  for (const point of points) {
    if (point.every(Number.isFinite)) runs.at(-1)?.push(point);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}
