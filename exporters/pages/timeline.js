// Draws a picture (stepwatch/analysis/picture.py) on a canvas. Times are nanoseconds, and x is CSS pixels.

const GUTTER = 140;
const AXIS_HEIGHT = 22;
const SHORTEST_VIEW = 1000;
const SIDE_TITLES = { ledger: "LEDGER", device: "DEVICE", host: "HOST" };

function worded(nanoseconds, step = 0) {
  const [unit, scale] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]].find(([, s]) => nanoseconds >= s) ?? [];
  if (!unit) return "0";
  const value = nanoseconds / scale;
  // Ticks need as many digits as tell them apart.
  const digits = step ? Math.max(0, Math.ceil(-Math.log10(step / scale) - 1e-9)) : value < 10 ? 2 : value < 100 ? 1 : 0;
  return `${Number(value.toFixed(digits))} ${unit}`;
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function laidOut(lanes) {
  const printable = (name) => name.replace(/\p{C}/gu, " ");
  let y = AXIS_HEIGHT;
  return lanes.map((lane, index) => {
    const opensSide = lane.side !== lanes[index - 1]?.side;
    const top = y + (opensSide ? 12 : 4);
    const height = lane.side === "ledger" ? 44 : lane.title === "Kernels" ? 28 : 20;
    y = top + height;
    const names = lane.names.map(printable);
    const bars = lane.bars.map(([start, length, busy, events, name, tone]) => (
      { start, end: start + length, busy, events, name: names[name], tone: lane.tones[tone] }
    ));
    // Useful work lies at the bottom of a mixed column.
    const tones = [...lane.tones].sort((a, b) => (b === "useful") - (a === "useful"));
    return { side: lane.side, title: printable(lane.title), opensSide, top, height, tones, bars };
  });
}

class Timeline {
  constructor(section) {
    const picture = JSON.parse(section.querySelector("script").textContent);
    this.section = section;
    this.canvas = section.querySelector("canvas");
    this.pen = this.canvas.getContext("2d");
    this.tip = section.querySelector(".tip");
    this.length = picture.length;
    this.measuredFrom = picture.measured[0];
    this.lanes = laidOut(picture.lanes);
    this.height = this.lanes.at(-1).top + this.lanes.at(-1).height + 2;
    this.from = 0;
    this.span = this.length;
    this.canvas.style.height = `${this.height}px`;
    this.fillLegend();
    this.readColours();
    this.listen();
  }

  fillLegend() {
    const tonesOf = (side) => this.lanes.filter((lane) => lane.side === side).flatMap((lane) => lane.tones);
    const causes = new Set(tonesOf("ledger"));
    const classes = new Set(tonesOf("device").filter((tone) => !causes.has(tone)));
    for (const [title, tones] of [["Causes", causes], ["Kernels", classes]]) {
      const entries = [...tones].map((tone) => element("span", tone, `cause tone-${tone}`));
      if (entries.length) this.section.querySelector(".legend").append(element("span", `${title}:`, "quiet"), ...entries);
    }
  }

  readColours() {
    const probe = this.section.appendChild(element("span", ""));
    const resolve = (variable, className = "") => {
      probe.className = className;
      probe.style.color = `var(--${variable})`;
      return getComputedStyle(probe).color;
    };
    this.colours = Object.fromEntries(["text", "quiet", "rule", "inset", "card"].map((name) => [name, resolve(name)]));
    this.tones = new Map(this.lanes.flatMap((lane) => lane.tones).map((tone) => [tone, resolve("tone", `tone-${tone}`)]));
    probe.remove();
  }

  get width() {
    return this.canvas.clientWidth - GUTTER;
  }

  timeAt(x) {
    return this.from + ((x - GUTTER) / this.width) * this.span;
  }

  show(from, span) {
    this.span = Math.min(this.length, Math.max(SHORTEST_VIEW, span));
    this.from = Math.max(0, Math.min(this.length - this.span, from));
    this.tip.hidden = true;
    this.pending ??= requestAnimationFrame(() => this.paint());
  }

  zoom(factor, around = this.from + this.span / 2) {
    const span = Math.min(this.length, Math.max(SHORTEST_VIEW, this.span * factor));
    this.show(around - ((around - this.from) / this.span) * span, span);
  }

  listen() {
    const { canvas } = this;
    const actions = {
      in: () => this.zoom(0.5),
      out: () => this.zoom(2),
      all: () => this.show(0, this.length),
      left: () => this.show(this.from - this.span / 5, this.span),
      right: () => this.show(this.from + this.span / 5, this.span),
    };
    const keys = { "+": "in", "=": "in", "-": "out", 0: "all", ArrowLeft: "left", ArrowRight: "right" };
    for (const button of this.section.querySelectorAll("[data-zoom]")) {
      button.addEventListener("click", actions[button.dataset.zoom]);
    }
    canvas.addEventListener("keydown", (event) => {
      if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      actions[keys[event.key]]();
    });
    canvas.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.grabbed = this.timeAt(event.offsetX);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (canvas.hasPointerCapture(event.pointerId)) this.show(this.from + this.grabbed - this.timeAt(event.offsetX), this.span);
      else this.explain(event);
    });
    canvas.addEventListener("pointerleave", () => (this.tip.hidden = true));
    canvas.addEventListener("dblclick", (event) => {
      const bar = this.barAt(this.laneAt(event.offsetY), event.offsetX);
      if (bar) this.show(bar.start - 0.1 * (bar.end - bar.start), 1.2 * (bar.end - bar.start));
    });
    new ResizeObserver(() => this.paint()).observe(canvas);
    addEventListener("themechange", () => {
      this.readColours();
      this.paint();
    });
  }

  // A plain turn of the wheel is left to the page. A pinch arrives as Ctrl with the wheel.
  turnWheel(event) {
    if (event.ctrlKey || event.metaKey) {
      this.zoom(Math.exp(Math.max(-40, Math.min(40, event.deltaY)) / 100), this.timeAt(event.offsetX));
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      this.show(this.from + (event.deltaX / this.width) * this.span, this.span);
    } else {
      return;
    }
    event.preventDefault();
  }

  laneAt(y) {
    return this.lanes.find((lane) => lane.top <= y && y < lane.top + lane.height);
  }

  // The bar with most time in this pixel.
  barAt(lane, x) {
    if (!lane || x < GUTTER) return undefined;
    const [from, to] = [this.timeAt(x - 0.5), this.timeAt(x + 0.5)];
    const time = (bar) => ((Math.min(to, bar.end) - Math.max(from, bar.start)) * bar.busy) / (bar.end - bar.start);
    return lane.bars.filter((bar) => bar.start < to && bar.end > from).sort((a, b) => time(b) - time(a))[0];
  }

  explain(event) {
    const lane = this.laneAt(event.offsetY);
    const bar = this.barAt(lane, event.offsetX);
    this.tip.hidden = !bar;
    if (!bar) return;
    const amount = bar.events > 1
      ? `${worded(bar.busy)} in ${bar.events} short events, drawn together over ${worded(bar.end - bar.start)}`
      : worded(bar.busy);
    const lines = [bar.name, `${amount}, from ${worded(bar.start)}`];
    const code = lane.side === "ledger" && this.barAt(this.lanes.find((other) => other.title === "Your code"), event.offsetX);
    if (code) lines.push(`The host was at ${code.name}`);
    this.tip.replaceChildren(...lines.map((line) => element("div", line)));
    const left = Math.min(event.clientX + 12, document.documentElement.clientWidth - this.tip.offsetWidth - 8);
    const below = event.clientY + 16 + this.tip.offsetHeight < innerHeight;
    this.tip.style.left = `${left}px`;
    this.tip.style.top = `${below ? event.clientY + 16 : event.clientY - this.tip.offsetHeight - 8}px`;
  }

  paint() {
    this.pending = undefined;
    if (this.width <= 0) return; // inside a closed <details>
    const { canvas, pen } = this;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(this.height * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    this.family = getComputedStyle(canvas).fontFamily;
    for (const lane of this.lanes) this.paintTitle(lane);
    pen.translate(GUTTER, 0);
    pen.font = `11px ${this.family}`;
    this.paintAxis();
    for (const lane of this.lanes) this.paintLane(lane);
    this.paintWarmUp();
    this.section.querySelector("output").value = `${worded(this.span)} of ${worded(this.length)}`;
  }

  paintTitle(lane) {
    const { pen } = this;
    const y = lane.top + lane.height / 2;
    pen.font = `600 10px ${this.family}`;
    pen.fillStyle = this.colours.quiet;
    if (lane.opensSide) pen.fillText(SIDE_TITLES[lane.side], 0, y);
    pen.font = `12px ${this.family}`;
    pen.fillStyle = this.colours.text;
    pen.fillText(lane.title, 60, y, GUTTER - 66);
  }

  paintAxis() {
    const { pen, width } = this;
    const least = (this.span / width) * 100;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = Math.max(1, [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= least));
    for (let time = Math.ceil(this.from / step) * step; time < this.from + this.span; time += step) {
      const x = Math.round(((time - this.from) / this.span) * width);
      const label = worded(time, step);
      pen.fillStyle = this.colours.rule;
      pen.fillRect(x, 6, 1, this.height);
      pen.fillStyle = this.colours.quiet;
      if (x + 5 + pen.measureText(label).width < width) pen.fillText(label, x + 5, 14);
    }
  }

  paintLane(lane) {
    const { pen, width } = this;
    const scale = width / this.span;
    pen.fillStyle = this.colours.inset;
    pen.globalAlpha = 0.6;
    pen.fillRect(0, lane.top, width, lane.height);
    pen.globalAlpha = 1;
    const columns = new Map(lane.tones.map((tone) => [tone, new Float32Array(width + 1)]));
    const wide = [];
    for (const bar of lane.bars) {
      const left = Math.max(0, (bar.start - this.from) * scale);
      const right = Math.min(width, (bar.end - this.from) * scale);
      if (right <= left) continue;
      const shares = columns.get(bar.tone);
      const density = bar.busy / (bar.end - bar.start);
      for (let x = Math.floor(left); x < right; x++) shares[x] += density * (Math.min(right, x + 1) - Math.max(left, x));
      if (right - left >= 8 && bar.events === 1) wide.push({ bar, left, right });
    }
    this.paintColumns(lane, columns);
    for (const { bar, left, right } of wide) this.paintLabel(lane, bar, left, right);
  }

  // Each pixel's column is divided between its tones by their time, so thousands of tiny gaps add up.
  paintColumns(lane, columns) {
    const { pen, width } = this;
    const totals = new Float32Array(width + 1);
    const filled = new Float32Array(width + 1);
    for (const shares of columns.values()) shares.forEach((share, x) => (totals[x] += share));
    const edge = (x) => Math.round(x * devicePixelRatio) / devicePixelRatio;
    for (const [tone, shares] of columns) {
      pen.fillStyle = this.tones.get(tone);
      shares.forEach((share, x) => {
        if (!share) return;
        // The causes cover all of the time, so their columns are always full.
        const height = (lane.height * share) / Math.max(lane.side === "ledger" ? 0 : 1, totals[x]);
        filled[x] += height;
        pen.fillRect(edge(x), lane.top + lane.height - filled[x], edge(x + 1) - edge(x), height);
      });
    }
  }

  paintLabel(lane, bar, left, right) {
    const { pen } = this;
    pen.fillStyle = this.colours.card;
    if (lane.side !== "ledger" && right < this.width) pen.fillRect(Math.round(right) - 1, lane.top, 1, lane.height);
    const room = right - left - 10;
    const full = lane.side === "ledger" ? `${bar.name} · ${worded(bar.busy)}` : bar.name.replace(/^void /, "");
    const fits = (text) => pen.measureText(text).width <= room;
    const cut = full.slice(0, Math.floor((full.length * room) / pen.measureText(full).width) - 2);
    const label = [full, full.split(/ in | · /)[0], cut.length >= 6 && `${cut}…`].find((text) => text && fits(text));
    if (!label) return;
    const [red, green, blue] = this.tones.get(bar.tone).match(/[\d.]+/g);
    pen.fillStyle = 0.3 * red + 0.59 * green + 0.11 * blue > 140 ? "#14181f" : "#ffffff";
    pen.fillText(label, left + 5, lane.top + lane.height / 2 + 0.5);
  }

  paintWarmUp() {
    const [lane] = this.lanes;
    const label = "warm-up, not counted";
    const right = Math.min(this.width, ((this.measuredFrom - this.from) / this.span) * this.width);
    if (lane.side !== "ledger" || right < this.pen.measureText(label).width + 10) return;
    this.pen.fillStyle = this.colours.quiet;
    this.pen.fillText(label, 5, lane.top + lane.height / 2);
  }
}

for (const section of document.querySelectorAll(".timeline")) new Timeline(section);
