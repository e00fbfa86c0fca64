// Draws each .chart, and shows its values under the pointer or at the arrow keys.
// A chart either names a column of `lines`, or brings its own series in `data-plot`.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const plain = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tiny = new Intl.NumberFormat("en", { notation: "scientific", maximumSignificantDigits: 3 });
const isTiny = (x) => x && Math.abs(x) < 1e-3;
const isHuge = (x) => Math.abs(x) >= 1e15;
// In so many digits, with K, M, B or T from 10,000 on.
const short = (x, digits) => {
  const notation = isTiny(x) || isHuge(x) ? "scientific" : Math.abs(x) < 1e4 ? "standard" : "compact";
  return new Intl.NumberFormat("en", { notation, maximumSignificantDigits: digits }).format(x);
};
const exact = (x) => (isTiny(x) || Math.abs(x) > 1e12 ? tiny : Math.abs(x) < 1e5 ? plain : whole).format(x);
const known = (values) => values.filter((value) => value !== null && value !== undefined);
const cheapest = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best));
const charts = [...document.querySelectorAll(".chart")].map((box) => ({ box }));
// Where a single run's timeline stands, as `env_steps` and `train_seconds`.
let cursor = null;

function shape(parent, kind, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", kind);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

// Round values between two ends, about `count` of them.
function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= 0.8 * rough);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, i) => (first + i) * step || 0);
}

// A centred mean, narrower at the ends, so that smoothing neither delays nor shortens a curve.
function smoothed(values) {
  return values?.map((value, i) => {
    const reach = Math.min($("smoothing").valueAsNumber, i, values.length - 1 - i);
    const near = known(values.slice(i - reach, i + reach + 1));
    return value === null ? null : near.reduce((a, b) => a + b) / near.length;
  });
}

// A run whose wrappers change no reward has its target in the charts of both returns.
const heldAgainst = ({ goal, columns }, name) => String(columns[goal]) === String(columns[name]);
const targets = (name) => [...new Set(known(lines.filter((line) => heldAgainst(line, name)).map((line) => line.target)))];

// A column of `lines` over steps or seconds, in the form of a `data-plot`.
function overTime({ line: name, zero }) {
  const axis = $("axis").value;
  const series = lines.filter(({ columns }) => columns[name]).map(({ columns, ...line }) => {
    const keys = [name, `${name}:low`, `${name}:high`];
    const [ys, lows, highs] = keys.map((key) => (line.style === "line" ? smoothed(columns[key]) : columns[key]));
    const points = columns[name].flatMap((value, row) => {
      const [, low, high] = keys.map((key) => columns[key]?.[row]);
      const band = low < high ? `(${compact.format(low)} to ${compact.format(high)}) ` : "";
      const note = `${band}at ${whole.format(columns.env_steps[row])} steps, ${compact.format(columns.train_seconds[row])}\u00a0s`;
      return value === null ? [] : [{ x: columns[axis][row], y: ys[row], low: lows?.[row], high: highs?.[row], value, note }];
    });
    return { ...line, points };
  });
  const isReturn = name.endsWith("_return") && !name.includes("/");
  const goals = isReturn ? targets(name).map((value) => ({ kind: "target", name: "target", value })) : [];
  return {
    series,
    levels: goals,
    changes: changes.map((change) => change[axis]),
    span: [0, Math.max(...lines.map(({ columns }) => columns[axis].at(-1) ?? 0))],
    unit: axis === "train_seconds" ? " s" : "",
    from_zero: zero !== undefined,
    axis,
  };
}

function drawAxes(svg, plot, values, { clientWidth, clientHeight }) {
  const [right, top, bottom] = [clientWidth - 14, 8, clientHeight - 22];
  const ends = [Math.min(...values), Math.max(...values)];
  // A constant that differs only by rounding is drawn as one.
  const size = Math.abs(ends[1]);
  const margin = (ends[1] - ends[0] > 1e-5 * size ? ends[1] - ends[0] : size || 1) * 0.04;
  const [least, most, [first, last]] = [ends[0] - margin, ends[1] + margin, plot.span];
  const levels = ticks(least, most, (bottom - top) / 36).map((value) => [value, short(value, 7)]);
  const left = Math.max(50, ...levels.map(([, label]) => 7 * label.length + 8));
  const x = (value) => left + ((right - left) * (value - first)) / (last - first);
  const y = (value) => bottom - ((bottom - top) * (value - least)) / (most - least);
  for (const [value, label] of levels) {
    shape(svg, "path", { class: "grid", d: `M${left} ${y(value)}H${right}` });
    shape(svg, "text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label);
  }
  const round = () => ticks(first, last, (right - left) / 70).map((value) => [value, compact.format(value) + plot.unit]);
  let free = -Infinity;
  for (const [value, label] of plot.ticks ?? round()) {
    const reach = 3.6 * label.length + 3; // a label that would touch the one before is left out
    if (x(value) - reach < free) continue;
    shape(svg, "text", { x: x(value), y: bottom + 17, "text-anchor": "middle" }, label);
    free = x(value) + reach;
  }
  return { x, y, left, right, top, bottom };
}

function drawSeries(svg, { points, colour, style }, { x, y }, count) {
  const group = shape(svg, "g", { class: style === "line" ? "" : style, style: `color: ${colour}` });
  const path = (some, key) => some.map((point) => `${x(point.x)},${y(point[key])}`).join(" ");
  const banded = points.filter(({ low, high }) => known([low, high]).length === 2);
  if (banded.length) {
    const outline = `${path(banded, "high")} ${path(banded.toReversed(), "low")}`;
    shape(group, "polygon", { class: "band", points: outline, opacity: 0.18 / Math.sqrt(count) });
  }
  if (isCurve({ style })) {
    // The first point twice, so that a curve of one point shows as a dot.
    shape(group, "polyline", { class: "line", points: path([...points.slice(0, 1), ...points], "y") });
  }
  const marked = style === "dashed" ? points.length <= 30 : style !== "line";
  for (const point of marked ? points : []) {
    const [cx, cy] = [x(point.x), y(point.y)];
    if (style === "best") shape(group, "path", { class: "mark", d: `M${cx} ${cy - 8}l8 8-8 8-8-8z` });
    else shape(group, "circle", { class: "mark", cx, cy, r: style === "dashed" ? 2.5 : 3.5 });
  }
}

function draw(chart) {
  const { box } = chart;
  const plot = (chart.plot = box.dataset.plot ? JSON.parse(box.dataset.plot) : overTime(box.dataset));
  const series = (plot.series = plot.series.filter(({ points }) => points.length));
  box.replaceChildren();
  const svg = shape(box, "svg", { "aria-hidden": true });
  if (!series.length) {
    shape(svg, "text", { x: "50%", y: "50%", "text-anchor": "middle" }, "nothing recorded");
    return;
  }
  const values = known(series.flatMap(({ points }) => points.flatMap(({ y, low, high }) => [y, low, high])));
  const more = [...plot.levels.map(({ value }) => value), ...(plot.from_zero ? [0, 1] : [])];
  const frame = (chart.frame = drawAxes(svg, plot, [...values, ...more], box));
  const { x, y, left, right, top, bottom } = frame;
  plot.changes?.forEach((at, number) => {
    shape(svg, "path", { class: "change", d: `M${x(at)} ${top}V${bottom}` });
    shape(svg, "text", { class: "label", x: x(at) + 3, y: bottom - 4 }, number + 1);
  });
  for (const own of series) drawSeries(svg, own, frame, series.length);
  const taken = allPoints(series).map(({ point }) => [x(point.x), y(point.y)]);
  for (const { kind, name, value } of plot.levels) {
    shape(svg, "path", { class: kind, d: `M${left} ${y(value)}H${right}` });
    const label = shape(svg, "text", { class: "label" }, `${name.slice(0, 40)} ${plain.format(value)}`);
    placeLabel(label, y(value), frame, taken);
  }
  chart.cursor = shape(svg, "path", { class: "cursor" });
  chart.pointed = shape(svg, "g", { class: "pointed" });
  moveCursor(chart);
}

// Along its line, above or below it, where it covers the fewest of the places that are taken.
function placeLabel(label, line, { left, right, top, bottom }, taken) {
  const width = label.getComputedTextLength();
  const rows = [line - 5, line + 14].filter((y) => y - 10 >= top && y <= bottom);
  const places = [0, 1, 0.5, 0.25, 0.75].flatMap((share) => rows.map((y) => [left + 4 + share * (right - left - 8 - width), y]));
  const covered = ([x, y]) => taken.filter(([a, b]) => a > x - 6 && a < x + width + 6 && b > y - 14 && b < y + 5).length;
  const [x, y] = cheapest(places, covered);
  label.setAttribute("x", x);
  label.setAttribute("y", y);
  for (let along = 0; along <= width; along += 2) taken.push([x + along, y - 5]);
}

function moveCursor({ cursor: mark, frame, plot }) {
  if (mark && cursor) mark.setAttribute("d", `M${frame.x(cursor[plot.axis])} ${frame.top}V${frame.bottom}`);
}

const MOST_IN_TIP = 8;

function hideTip() {
  $("tip").hidden = true;
  for (const chart of charts) chart.pointed?.replaceChildren();
}

// The recorded values, unsmoothed, of these points. It stands above a place in the chart.
function showTip(chart, shown, x, y) {
  hideTip();
  const [tip, { frame, plot, box }] = [$("tip"), chart];
  tip.replaceChildren();
  for (const { own, point } of shown.slice(0, MOST_IN_TIP).sort((a, b) => b.point.y - a.point.y)) {
    const [entry, dot, value, note] = ["p", "i", "b", "small"].map((tag) => document.createElement(tag));
    [dot.className, dot.style.background] = ["dot", own.colour];
    [value.textContent, note.textContent] = [exact(point.value ?? point.y), point.note];
    entry.append(dot, plot.series.length > 1 ? `${own.name} ` : "", value, " ", note);
    tip.append(entry);
    shape(chart.pointed, "circle", { cx: frame.x(point.x), cy: frame.y(point.y), r: 4, style: `fill: ${own.colour}` });
  }
  [tip.hidden, tip.style.left] = [false, 0];
  // Above the place, where a finger does not hide it, and inside the window.
  const corner = box.getBoundingClientRect();
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${Math.max(Math.min(corner.x + x - tip.offsetWidth / 2, room), 4)}px`;
  tip.style.top = `${scrollY + Math.max(corner.y + y - tip.offsetHeight - 24, 0)}px`;
}

const isCurve = ({ style }) => ["line", "dashed", "joined"].includes(style);
const allPoints = (series) => series.flatMap((own) => own.points.map((point) => ({ own, point })));
const ofCurves = (series, gap) => series.filter(isCurve).map((own) => ({ own, point: cheapest(own.points, gap) }));

// Each curve at the pointer, and the nearest loose point if there is no curve or the pointer is on it.
function pointAt(chart, { clientX, clientY }) {
  if (!chart.frame) return;
  const { box, frame, plot } = chart;
  const corner = box.getBoundingClientRect();
  const [x, y] = [clientX - corner.x, clientY - corner.y];
  const far = ({ point }) => Math.hypot(frame.x(point.x) - x, frame.y(point.y) - y);
  const shown = ofCurves(plot.series, (point) => Math.abs(frame.x(point.x) - x));
  const loose = allPoints(plot.series.filter((own) => !isCurve(own)));
  const nearest = loose.length && cheapest(loose, far);
  if (nearest && (!shown.length || far(nearest) < 16)) shown.push(nearest);
  showTip(chart, shown.sort((a, b) => far(a) - far(b)), x, y);
}

// The arrow keys go through all its points, from left to right.
function walk(chart, event) {
  const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[event.key];
  if (event.key === "Escape") hideTip();
  if (!move || !chart.frame) return;
  event.preventDefault();
  const { frame, plot } = chart;
  const stops = allPoints(plot.series).sort((a, b) => a.point.x - b.point.x)
    .filter(({ own, point }, i, all) => !(i && isCurve(own) && isCurve(all[i - 1].own) && all[i - 1].point.x === point.x));
  chart.stop = Math.min(Math.max((chart.stop ?? (move > 0 ? -1 : stops.length)) + move, 0), stops.length - 1);
  const { own, point } = stops[chart.stop];
  const shown = isCurve(own) ? ofCurves(plot.series, ({ x }) => Math.abs(x - point.x)) : [{ own, point }];
  showTip(chart, shown, frame.x(point.x), frame.y(point.y));
}

addEventListener("pointerdown", hideTip, { capture: true });
for (const chart of charts) {
  const { box } = chart;
  Object.assign(box, { tabIndex: 0, onblur: hideTip, onkeydown: (event) => walk(chart, event) });
  box.setAttribute("role", "application");
  box.setAttribute("aria-label", `${box.parentNode.querySelector("h2").firstChild.textContent}. The arrow keys read its values.`);
  // A finger that moves is scrolling, so only a tap counts. It leaves as it lifts, which is when the tip can be read.
  box.addEventListener("click", (event) => pointAt(chart, event));
  box.onpointermove = (event) => event.pointerType === "touch" || pointAt(chart, event);
  box.onpointerleave = ({ pointerType }) => pointerType === "touch" || hideTip();
}

function drawAll() {
  hideTip();
  charts.forEach(draw);
}

if ($("axis")) $("smoothing").oninput = $("axis").onchange = drawAll;
if (charts.length) new ResizeObserver(drawAll).observe(charts[0].box);
