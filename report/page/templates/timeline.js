// Ties the slider to the cards, the charts' cursor and the replay.

const [{ columns: run }] = lines;
const rows = run.updates.length;
const [slider, moment, video] = ["position", "moment", "video"].map($);
const tenths = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const score = (value) => {
  if (value === null) return "–";
  return Math.abs(value) < 10 ? short(value, 3) : Math.abs(value) < 1e5 ? tenths.format(value) : short(value, 4);
};

// Position 0 is the untrained policy, and position i is row i - 1.
for (const clip of clips) clip.position = run.updates.findLastIndex((v) => v <= clip.version) + 1;
const places = [0, ...run.env_steps];
const nearestOf = (values, value) => values.indexOf(cheapest(values, (own) => Math.abs(own - value)));
const evaluations = lines.find(({ style }) => style === "dashed")?.columns;

// A figure of the latest evaluation that is of this row's version or an earlier one.
function evaluation(row, column) {
  const last = evaluations?.env_steps.findLastIndex((steps) => steps <= run.env_steps[row]) ?? -1;
  return last < 0 ? ["–", "none yet"] : [score(evaluations[column]?.[last] ?? null), `after ${compact.format(evaluations.env_steps[last])} steps`];
}

function cards(row) {
  if (row < 0) return { steps: ["0", "untrained"] };
  const at = (name) => run[name][row];
  const count = at("recent_episodes") ? `, ${whole.format(at("recent_episodes"))} episode${at("recent_episodes") > 1 ? "s" : ""}` : "";
  return {
    steps: [at("env_steps") < 1e9 ? whole.format(at("env_steps")) : short(at("env_steps"), 4), `in ${compact.format(at("train_seconds"))} s`],
    mean: [score(at(large)), at(large) === null ? "no episode has ended" : `sampled actions${count}`],
    episodes: [whole.format(at("episodes")), "have ended"],
    rating: evaluation(row, ratingColumn),
    speed: [compact.format(at("env_steps") / at("train_seconds")), "steps/s so far"],
    staleness: [at("staleness_so_far").toFixed(2), `so far; at most ${at("stalest_so_far")}`],
    age: at("replay_staleness") === null ? ["–", "nothing replayed yet"] : [compact.format(at("replay_staleness")), "updates, on average"],
    evaluation: evaluation(row, large),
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
  const mean = $("card-mean") && figures.mean ? `, mean return ${figures.mean[0]}` : "";
  slider.setAttribute("aria-valuetext", `${whole.format(places[position])} steps${mean}`);
  $("at").textContent = `${compact.format(places[position])} steps`;
  for (const output of document.querySelectorAll("output[data-line]")) {
    const value = run[output.dataset.line]?.[position - 1];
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
  $("version").textContent = clip.version ? `After ${whole.format(places[clip.position])} steps` : "Before training";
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
