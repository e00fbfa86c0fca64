// Draws each .chart from the columns of `runs` that its data attributes name.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const plain = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 });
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
    const near = values.slice(i - reach, i + reach + 1).filter((v) => v !== null);
    return value === null ? null : near.reduce((a, b) => a + b) / near.length;
  });
}

function draw(chart) {
  const { box } = chart;
  const { line, low, high, zero } = box.dataset;
  const axis = $("axis").value;
  box.replaceChildren();
  const svg = shape(box, "svg", { role: "img", "aria-label": line.replaceAll("_", " ") });
  const [left, right, top, bottom] = [46, box.clientWidth - 10, 8, box.clientHeight - 22];
  const known = (values) => values.filter((v) => v !== null);
  const values = known(runs.flatMap((run) => [line, low, high].flatMap((name) => run[name] ?? [])));
  if (!values.length) {
    shape(svg, "text", { x: "50%", y: "50%", "text-anchor": "middle" }, "nothing recorded");
    return;
  }
  const targets = line === "mean_return" ? [...new Set(known(runs.map((run) => run.target)))] : [];
  const ends = [...values, ...targets, ...(zero === undefined ? [] : [0, 1])];
  let [least, most] = [Math.min(...ends), Math.max(...ends)];
  const margin = (most - least || Math.abs(most) || 1) * 0.04;
  [least, most] = [least - margin, most + margin];
  const width = Math.max(...runs.map((run) => run[axis].at(-1) ?? 0));
  const x = (value) => left + ((right - left) * value) / width;
  const y = (value) => bottom - ((bottom - top) * (value - least)) / (most - least);

  for (const value of ticks(least, most, (bottom - top) / 36)) {
    const label = (Math.abs(value) < 1e4 ? plain : compact).format(value);
    shape(svg, "path", { class: "grid", d: `M${left} ${y(value)}H${right}` });
    shape(svg, "text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label);
  }
  for (const value of ticks(0, width, (right - left) / 70)) {
    const label = compact.format(value) + (axis === "train_seconds" ? " s" : "");
    shape(svg, "text", { x: x(value), y: bottom + 17, "text-anchor": "middle" }, label);
  }
  runs.forEach((run, index) => {
    const group = shape(svg, "g", { style: `color: var(--run${index % 6})` });
    const points = (column) =>
      column.flatMap((v, i) => (v === null ? [] : [`${x(run[axis][i])},${y(v)}`]));
    if (low) {
      const outline = [...points(smoothed(run[high])), ...points(smoothed(run[low])).reverse()];
      shape(group, "polygon", { class: "band", points: outline.join(" "), opacity: 0.17 / runs.length });
    }
    const curve = smoothed(run[line]);
    // The first point twice, so that a curve of one point shows as a dot.
    const path = points(curve).slice(0, 1).concat(points(curve)).join(" ");
    const dashes = index < 6 ? "none" : `${12 / Math.floor(index / 6)} 4`;
    const drawn = shape(group, "polyline", { class: "line", points: path, "stroke-dasharray": dashes });
    shape(drawn, "title", {}, run.name);
    for (const row of line === "mean_return" ? marks.kept.filter((i) => curve[i] !== null) : []) {
      shape(group, "circle", { class: "kept", cx: x(run[axis][row]), cy: y(curve[row]), r: 4 });
    }
  });
  for (const target of targets) {
    shape(svg, "path", { class: "target", d: `M${left} ${y(target)}H${right}` });
    shape(svg, "text", { x: left + 4, y: y(target) + 14 }, `target ${plain.format(target)}`);
  }
  chart.place = (row) => x(runs[0][axis][row]);
  chart.cursor = shape(svg, "path", { class: "cursor" });
  chart.span = `${top}V${bottom}`;
  moveCursor(chart);
}

function moveCursor({ cursor, place, span }) {
  if (cursor && marks.cursor !== null) cursor.setAttribute("d", `M${place(marks.cursor)} ${span}`);
}

const drawAll = () => charts.forEach(draw);
$("smoothing").oninput = $("axis").onchange = drawAll;
new ResizeObserver(drawAll).observe(document.querySelector(".returns"));
