// Ties the slider to the cards, the charts' cursor and the replay.

const [{ columns: run, target, goal }] = lines;
const rows = run.updates.length;
const [slider, moment, video] = ["position", "moment", "video"].map($);
const tenths = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const score = (value) => {
  if (value === null) return "–";
  return (isTiny(value) ? tiny : Math.abs(value) < 10 ? compact : tenths).format(value);
};

// Position 0 is the untrained policy, and position i is row i - 1.
for (const clip of clips) clip.position = run.updates.findLastIndex((v) => v <= clip.version) + 1;
const places = [0, ...run.env_steps];
const nearestOf = (values, value) => values.indexOf(cheapest(values, (own) => Math.abs(own - value)));
const ratings = run[Object.keys(run).find((name) => name.startsWith("self-play/Rating"))];
const evaluations = lines.find(({ style }) => style === "dashed")?.columns;

// What the curve does up to this row: its change over the last fifth, against the range of all episodes.
function stage(row) {
  const mean = run.mean_return[row];
  if (mean === null) return ["Starting", "no episode has ended"];
  if (target !== null && run[goal][row] !== null && run[goal][row] >= target) return ["At target", `of ${score(target)}`];
  // Returns from before a change of the environment are another task's.
  const since = marks.changes.findLast(({ moved, env_steps }) => moved && env_steps < run.env_steps[row])?.env_steps ?? 0;
  const first = run.mean_return.findIndex((value, i) => value !== null && run.env_steps[i] > since);
  if (row === first) return [row < rows - 1 ? "Starting" : "Unknown", "it has only one mean so far"];
  const from = Math.max(run.env_steps.findLastIndex((steps) => steps <= 0.8 * run.env_steps[row]), first);
  const [low, high] = [Math.min(...known(run.min_return)), Math.max(...known(run.max_return))];
  const change = mean - run.mean_return[from];
  const name = Math.abs(change) <= 0.02 * (high - low) ? "Level" : change > 0 ? "Improving" : "Falling";
  return [name, `${change < 0 ? "" : "+"}${score(change)} since ${compact.format(run.env_steps[from])} steps`];
}

// The latest that is of this row's version or an earlier one.
function evaluation(row) {
  const last = evaluations?.env_steps.findLastIndex((steps) => steps <= run.env_steps[row]) ?? -1;
  return last < 0 ? ["–", "none yet"] : [score(evaluations.mean_return[last]), `after ${compact.format(evaluations.env_steps[last])} steps`];
}

function cards(row) {
  if (row < 0) return { steps: ["0", ""], stage: ["Untrained", ""] };
  const at = (name) => run[name][row];
  const count = at("recent_episodes") ? ` in ${whole.format(at("recent_episodes"))} episode${at("recent_episodes") > 1 ? "s" : ""}` : "";
  return {
    steps: [whole.format(at("env_steps")), `in ${compact.format(at("train_seconds"))} s`],
    mean: [score(at("mean_return")), at("recent_episodes") === 0 ? "" : `${score(at("min_return"))} to ${score(at("max_return"))}${count}`],
    rating: [score(ratings?.[row] ?? null), "a random player has 0"],
    best: [score(at("best_so_far")), "of one episode"],
    speed: [compact.format(at("env_steps") / at("train_seconds")), "steps/s so far"],
    staleness: [at("staleness_so_far").toFixed(2), `so far; at most ${at("stalest_so_far")}`],
    age: at("replay_staleness") === null ? ["–", "nothing replayed yet"] : [compact.format(at("replay_staleness")), "updates, on average"],
    evaluation: evaluation(row),
    stage: stage(row),
  };
}

let [position, clip, playing, seconds, lastFrame] = [rows, null, false, 0, 0];

function seek(wanted) {
  position = Math.min(Math.max(wanted, 0), rows);
  slider.value = places[position];
  const figures = cards(position - 1);
  for (const card of document.querySelectorAll(".cards section")) {
    const [value, note] = figures[card.id.replace("card-", "")] ?? ["–", ""];
    card.querySelector("b").textContent = value;
    card.querySelector("small").textContent = note || "\u00a0";
  }
  const mean = figures.mean ? `, mean return ${figures.mean[0]}` : "";
  slider.setAttribute("aria-valuetext", `${whole.format(places[position])} steps${mean}`);
  $("at").textContent = `${compact.format(places[position])} steps`;
  for (const output of document.querySelectorAll("output[data-line]")) {
    const value = run[output.dataset.line][position - 1];
    output.textContent = value == null ? "" : exact(value);
  }
  cursor = rows ? { env_steps: places[position], train_seconds: run.train_seconds[position - 1] ?? 0 } : null;
  charts.forEach(moveCursor);
  const due = clips.findLast((c) => c.position <= position) ?? clips[0];
  if (due && due !== clip) load(due);
  if (!due) return;
  const behind = places[position] - places[clip.position];
  $("gap").textContent = behind ? `The cursor is ${compact.format(Math.abs(behind))} steps ${behind > 0 ? "later" : "earlier"}, at a version with no video.` : "The cursor is at this version.";
  clips.forEach((own, i) => $("videos").children[i].classList.toggle("shown", own === clip));
}

function load(next) {
  [clip, seconds] = [next, 0];
  const mean = run.mean_return[clip.position - 1] ?? null;
  const trained = `After ${whole.format(places[clip.position])} steps${mean === null ? "" : `, at a mean return of ${score(mean)}`}`;
  $("version").textContent = clip.version ? trained : "Before training";
  const cut = clip.shown_steps < clip.steps ? `, of which ${whole.format(clip.shown_steps)} are shown` : "";
  const steps = `${whole.format(clip.steps)} step${clip.steps === 1 ? "" : "s"}`;
  const unfinished = clip.cut ? " The episode had not ended by then." : "";
  $("caption").textContent = `This episode: return ${score(clip.episode_return)} in ${steps}${cut}.${unfinished}`;
  moment.max = clip.shown_steps;
  if (video) video.src = clip.video;
  setPlaying(playing);
  pose();
}

function pose() {
  const step = Math.min(Math.floor(seconds * clip.steps_per_second + 1e-6), clip.shown_steps);
  moment.value = step;
  $("step").textContent = `step ${whole.format(step)}`;
  if (video) return;
  const [x, angle] = clip.cartpole[step];
  $("cart").setAttribute("transform", `translate(${x})`);
  $("pole").setAttribute("transform", `rotate(${(angle * 180) / Math.PI})`);
}

function setPlaying(on) {
  playing = on;
  $("play").textContent = on ? "Pause" : "Play";
  if (!video) return;
  video.playbackRate = Number($("speed").value);
  // A play that is overtaken by the next clip is refused, which is no error.
  if (on) video.play().catch(() => {});
  else video.pause();
}

// After the last clip it stops there, ready to start again from the first.
function advance() {
  const next = clips[clips.indexOf(clip) + 1];
  if (next) seek(next.position);
  else setPlaying(false);
}

const duration = () => clip.shown_steps / clip.steps_per_second + 0.4; // the end is held a moment

function animate(now) {
  if (playing) {
    seconds = video ? video.currentTime : seconds + (Math.min(now - lastFrame, 100) / 1000) * $("speed").value;
    pose();
    if (video ? video.ended : seconds > duration()) advance();
  }
  lastFrame = now;
  requestAnimationFrame(animate);
}

let untouched = true; // the page opens at the end, but the first Play tells the whole story

function goTo(wanted) {
  untouched = false;
  seek(wanted);
}

slider.max = places.at(-1);
slider.oninput = () => goTo(nearestOf(places, slider.valueAsNumber));
// A key moves to the next recorded point. One step would only snap back.
slider.onkeydown = (event) => {
  const move = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
  if (!move) return;
  event.preventDefault();
  goTo(position + move);
};
// A click, since a finger that only comes down may be about to scroll.
charts[0].box.addEventListener("click", ({ clientX }) => {
  const { box, frame, plot } = charts[0];
  if (frame) goTo(nearestOf([0, ...run[plot.axis]].map(frame.x), clientX - box.getBoundingClientRect().x));
});
for (const { position: own } of clips) {
  $("videos").appendChild(document.createElement("i")).style.left = `${(100 * places[own]) / (places.at(-1) || 1)}%`;
}
seek(rows);

if (clips.length) {
  $("earlier").onclick = () => goTo((clips.findLast((c) => c.position < position) ?? clips[0]).position);
  $("later").onclick = () => goTo((clips.find((c) => c.position > position) ?? clips.at(-1)).position);
  $("play").onclick = () => {
    const over = clip === clips.at(-1) && (video ? video.ended : seconds > duration());
    if (!playing && (untouched || over)) {
      clip = null;
      seek(clips[0].position);
    }
    untouched = false;
    setPlaying(!playing);
  };
  $("speed").onchange = () => setPlaying(playing);
  moment.oninput = () => {
    [untouched, seconds] = [false, moment.valueAsNumber / clip.steps_per_second];
    setPlaying(false);
    if (video) video.currentTime = seconds;
    pose();
  };
  // A browser stops the video of a page that is left, and may show the page again as it was.
  addEventListener("pagehide", () => setPlaying(false));
  requestAnimationFrame(animate);
}
