// Ties the slider to the cards, the charts' cursor and the replay.

const [{ columns: run, target, goal }] = lines;
const rows = run.updates.length;
const [slider, moment, video] = ["position", "moment", "video"].map($);
const whole = new Intl.NumberFormat("en");
const tenths = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const score = (value) => {
  if (value === null) return "–";
  return (value && Math.abs(value) < 1e-3 ? tiny : Math.abs(value) < 10 ? compact : tenths).format(value);
};

// Position 0 is the untrained policy, and position i is row i - 1.
for (const clip of clips) clip.position = run.updates.findLastIndex((v) => v <= clip.version) + 1;
marks.kept = clips.map((clip) => clip.position - 1).filter((row) => row >= 0);

// What the curve does up to this row: its change over the last fifth, against the range of all episodes.
function stage(row) {
  const mean = run.mean_return[row];
  if (mean === null) return ["Starting", "no episode has ended"];
  if (target !== null && run[goal][row] !== null && run[goal][row] >= target) return ["At target", `of ${score(target)}`];
  const first = run.mean_return.findIndex((value) => value !== null);
  if (row === first) return ["Starting", "the first episodes"];
  const from = Math.max(run.env_steps.findLastIndex((steps) => steps <= 0.8 * run.env_steps[row]), first);
  const [low, high] = extent("mean_return", []);
  const change = mean - run.mean_return[from];
  const name = Math.abs(change) <= 0.02 * (high - low) ? "Level" : change > 0 ? "Improving" : "Falling";
  return [name, `${change < 0 ? "" : "+"}${score(change)} since ${compact.format(run.env_steps[from])} steps`];
}

function cards(row) {
  if (row < 0) return { steps: ["0", ""], stage: ["Untrained", ""] };
  const at = (name) => run[name][row];
  const count = at("recent_episodes") ? ` in ${whole.format(at("recent_episodes"))} episode${at("recent_episodes") > 1 ? "s" : ""}` : "";
  return {
    steps: [whole.format(at("env_steps")), `in ${compact.format(at("train_seconds"))} s`],
    mean: [score(at("mean_return")), `${score(at("min_return"))} to ${score(at("max_return"))}${count}`],
    best: [score(at("best_so_far")), `best mean ${score(at("best_mean_so_far"))}`],
    speed: [compact.format(at("env_steps") / at("train_seconds")), "steps/s so far"],
    staleness: [at("staleness_so_far").toFixed(2), `so far; at most ${at("stalest_so_far")}`],
    stage: stage(row),
  };
}

let [clip, playing, seconds, lastFrame] = [null, false, 0, 0];

function seek(position) {
  slider.value = position;
  const figures = cards(position - 1);
  for (const card of document.querySelectorAll(".cards section")) {
    const [value, note] = figures[card.id.replace("card-", "")] ?? ["–", ""];
    card.querySelector("b").textContent = value;
    card.querySelector("small").textContent = note || "\u00a0";
  }
  marks.cursor = rows ? Math.max(position - 1, 0) : null;
  charts.forEach(moveCursor);
  const due = clips.findLast((c) => c.position <= position) ?? clips[0];
  if (due && due !== clip) load(due);
}

function load(next) {
  [clip, seconds] = [next, 0];
  const who = clip.version ? `After update ${whole.format(clip.version)}` : "Untrained";
  const cut = clip.shown_steps < clip.steps ? `, of which ${whole.format(clip.shown_steps)} are shown` : "";
  const steps = `${whole.format(clip.steps)} step${clip.steps === 1 ? "" : "s"}`;
  const unfinished = clip.cut ? " The episode had not ended by then." : "";
  $("caption").textContent = `${who}: return ${score(clip.episode_return)} in ${steps}${cut}.${unfinished}`;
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
  const [position, angle] = clip.cartpole[step];
  $("cart").setAttribute("transform", `translate(${position})`);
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

slider.max = rows;
slider.oninput = () => seek(slider.valueAsNumber);
charts[0].box.onpointerdown = ({ clientX }) => {
  const { box, place } = charts[0];
  if (!place) return;
  const gaps = run.updates.map((_, row) => Math.abs(box.getBoundingClientRect().x + place(row) - clientX));
  seek(gaps.indexOf(Math.min(...gaps)) + 1);
};
seek(rows);

if (clips.length) {
  let untouched = true; // the page opens at the end, but the first Play tells the whole story
  slider.addEventListener("input", () => (untouched = false));
  charts[0].box.addEventListener("pointerdown", () => (untouched = false));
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
