// Draws each .chart from the column of `lines` that it names, and shows the values under the pointer.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const plain = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 });
const tiny = new Intl.NumberFormat("en", { notation: "scientific", maximumSignificantDigits: 3 });
const format = (x) => (x && Math.abs(x) < 1e-3 ? tiny : Math.abs(x) < 1e4 ? plain : compact).format(x);
const known = (values) => values.filter((value) => value !== null);
const charts = [...document.querySelectorAll(".chart")].map((box) => ({ box }));
// What a single run's timeline adds: the row under the cursor, and the rows that have a replay.
const marks = { cursor: null, kept: [] };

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
  return values.map((value, i) => {
    const reach = Math.min($("smoothing").valueAsNumber, i, values.length - 1 - i);
    const near = known(values.slice(i - reach, i + reach + 1));
    return value === null ? null : near.reduce((a, b) => a + b) / near.length;
  });
}

// The lowest and the highest that a chart of this column has to show.
function extent(name, more) {
  const columns = lines.flatMap(({ columns }) => [name, `${name}:low`, `${name}:high`].map((key) => columns[key]));
  const values = known(columns.flatMap((column) => column ?? []));
  return values.length ? [Math.min(...values, ...more), Math.max(...values, ...more)] : null;
}

// A run whose wrappers change no reward has its target in the charts of both returns.
const heldAgainst = ({ goal, columns }, name) => String(columns[goal]) === String(columns[name]);
const targets = (name) => [...new Set(known(lines.filter((line) => heldAgainst(line, name)).map((line) => line.target)))];

function draw(chart) {
  const { box } = chart;
  const { line: name, zero } = box.dataset;
  const axis = $("axis").value;
  box.replaceChildren();
  const svg = shape(box, "svg", { role: "img", "aria-label": box.parentNode.querySelector("h2").textContent });
  const [left, right, top, bottom] = [50, box.clientWidth - 10, 8, box.clientHeight - 22];
  const goals = name.endsWith("_return") && !name.includes("/") ? targets(name) : [];
  const ends = extent(name, [...goals, ...(zero === undefined ? [] : [0, 1])]);
  if (!ends) {
    shape(svg, "text", { x: "50%", y: "50%", "text-anchor": "middle" }, "nothing recorded");
    return;
  }
  // A constant that differs only by rounding is drawn as one.
  const size = Math.abs(ends[1]);
  const margin = (ends[1] - ends[0] > 1e-5 * size ? ends[1] - ends[0] : size || 1) * 0.04;
  const [least, most] = [ends[0] - margin, ends[1] + margin];
  const width = Math.max(...lines.map(({ columns }) => columns[axis].at(-1) ?? 0));
  const x = (value) => left + ((right - left) * value) / width;
  const y = (value) => bottom - ((bottom - top) * (value - least)) / (most - least);

  for (const value of ticks(least, most, (bottom - top) / 36)) {
    shape(svg, "path", { class: "grid", d: `M${left} ${y(value)}H${right}` });
    shape(svg, "text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value));
  }
  for (const value of ticks(0, width, (right - left) / 70)) {
    const label = compact.format(value) + (axis === "train_seconds" ? " s" : "");
    shape(svg, "text", { x: x(value), y: bottom + 17, "text-anchor": "middle" }, label);
  }
  chart.points = [];
  for (const line of lines.filter(({ columns }) => columns[name])) {
    const { columns } = line;
    const group = shape(svg, "g", { style: `color: ${line.colour}` });
    const points = (values) =>
      values.flatMap((v, row) => (v === null ? [] : [{ line, row, x: x(columns[axis][row]), y: y(v) }]));
    const path = (some) => some.map((point) => `${point.x},${point.y}`).join(" ");
    if (columns[`${name}:low`]) {
      const [low, high] = ["low", "high"].map((end) => points(smoothed(columns[`${name}:${end}`])));
      const opacity = 0.18 / Math.sqrt(lines.length);
      shape(group, "polygon", { class: "band", points: path([...high, ...low.reverse()]), opacity });
    }
    const curve = points(smoothed(columns[name]));
    // The first point twice, so that a curve of one point shows as a dot.
    shape(group, "polyline", { class: "line", points: path([...curve.slice(0, 1), ...curve]) });
    for (const point of name === "mean_return" ? curve.filter(({ row }) => marks.kept.includes(row)) : []) {
      shape(group, "circle", { class: "kept", cx: point.x, cy: point.y, r: 4 });
    }
    if (curve.length) chart.points.push(curve);
  }
  for (const target of goals) {
    shape(svg, "path", { class: "target", d: `M${left} ${y(target)}H${right}` });
    shape(svg, "text", { x: left + 4, y: y(target) + 14 }, `target ${plain.format(target)}`);
  }
  chart.place = (row) => x(lines[0].columns[axis][row]);
  chart.cursor = shape(svg, "path", { class: "cursor" });
  chart.pointed = shape(svg, "g", { class: "pointed" });
  chart.span = `${top}V${bottom}`;
  moveCursor(chart);
}

function moveCursor({ cursor, place, span }) {
  if (cursor && marks.cursor !== null) cursor.setAttribute("d", `M${place(marks.cursor)} ${span}`);
}

const MOST_IN_TIP = 8;
const cheapest = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best));

function hideTip() {
  $("tip").hidden = true;
  for (const chart of charts) chart.pointed?.replaceChildren();
}

// The recorded values, unsmoothed, of the lines nearest to the pointer.
function showTip(chart, { clientX, clientY, pageX, pageY }) {
  hideTip();
  if (!chart.points?.length) return;
  const corner = chart.box.getBoundingClientRect();
  const [x, y, name] = [clientX - corner.x, clientY - corner.y, chart.box.dataset.line];
  const far = (point) => Math.hypot(point.x - x, point.y - y);
  const nearest = chart.points.map((curve) => cheapest(curve, (point) => Math.abs(point.x - x)));
  const shown = nearest.sort((a, b) => far(a) - far(b)).slice(0, MOST_IN_TIP).sort((a, b) => a.y - b.y);
  const tip = $("tip");
  tip.replaceChildren();
  for (const { line, row, x: cx, y: cy } of shown) {
    const at = (key) => line.columns[key][row];
    const band = line.columns[`${name}:low`] ? `(${compact.format(at(`${name}:low`))} to ${compact.format(at(`${name}:high`))}) ` : "";
    const [entry, dot, value, note] = ["p", "i", "b", "small"].map((tag) => document.createElement(tag));
    [dot.className, dot.style.background, value.textContent] = ["dot", line.colour, format(at(name))];
    note.textContent = `${band}at ${compact.format(at("env_steps"))} steps, ${compact.format(at("train_seconds"))}\u00a0s`;
    entry.append(dot, lines.length > 1 ? `${line.name} ` : "", value, " ", note);
    tip.append(entry);
    shape(chart.pointed, "circle", { cx, cy, r: 4, style: `fill: ${line.colour}` });
  }
  [tip.hidden, tip.style.left] = [false, 0];
  // Above the pointer, where a finger does not hide it, and inside the window.
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${Math.max(Math.min(pageX - tip.offsetWidth / 2, room), 4)}px`;
  tip.style.top = `${Math.max(pageY - tip.offsetHeight - 24, scrollY)}px`;
}

addEventListener("pointerdown", hideTip, { capture: true });
for (const chart of charts) {
  for (const event of ["pointerdown", "pointermove"]) chart.box.addEventListener(event, (e) => showTip(chart, e));
  // A finger leaves as it lifts, which is when the tip can be read.
  chart.box.onpointerleave = ({ pointerType }) => pointerType === "touch" || hideTip();
}

function drawAll() {
  hideTip();
  charts.forEach(draw);
}

$("smoothing").oninput = $("axis").onchange = drawAll;
new ResizeObserver(drawAll).observe(document.querySelector(".returns .chart"));
