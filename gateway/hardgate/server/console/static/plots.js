// Chooses what to plot, and keeps each point's samples, limits and marks.
import { paint } from "./chart.js";
import { $, el, put, rows, set } from "./dom.js";
import { quantity, reading } from "./words.js";

const MAX_PLOTS = 9;
const MAX_MARKS = 1000;
// Seconds.
const STEP = 1;
const SPANS = [60, 120, 300, 600];
const COMPARISON = /^([\w.-]+) ([<>])=? ['"]?(-?[\d.]+(?:e[+-]?\d+)?) ?([^'"]*)['"]?$/;

let known = {};
let plots = [];
let marks = new Map();
let paintedAt = 0;

/** Only a plain comparison in the point's own unit is drawn: a wrong line is worse than none. */
function limitsOf(point, device) {
  const { unit } = point.shape;
  const bounds = point.limits
    .filter(({ kind, values }) => (kind === "min" || kind === "max") && values.length)
    .map(({ kind, values: [{ number }] }) => ({ at: number, name: kind }));
  const watched = device.monitors.filter(({ kind }) => kind === "monitor").flatMap(({ text, rule }) => {
    const terms = text.split(" must hold")[0].split(" and ").map((term) => COMPARISON.exec(term));
    if (!terms.every(Boolean)) return [];
    return terms
      .filter(([, name, , , written]) => name === point.name && quantity(0, written) === quantity(0, unit))
      .map(([, , , number]) => ({ at: Number(number), name: rule.replace(/^monitors\./, "") }));
  });
  return [...bounds, ...watched].filter(({ at }) => Number.isFinite(at));
}

function choose({ devices, history }) {
  const all = devices.flatMap((device) =>
    device.points
      .filter(({ readable, shape }) => readable && ["KIND_NUMBER", "KIND_BOOLEAN"].includes(shape.kind))
      .map((point) => ({
        name: point.name,
        device: device.name,
        unit: point.shape.unit,
        boolean: point.shape.kind === "KIND_BOOLEAN",
        stepped: point.writable || point.shape.kind === "KIND_BOOLEAN",
        limits: limitsOf(point, device),
        watched: device.monitors.some(({ text }) => text.includes(point.name)),
        samples: (history.points[point.name] ?? []).map((value, at) => [history.times[at], value]),
      })),
  );
  const rank = (plot) => 4 * plot.boolean + 2 * !plot.watched + !plot.limits.length;
  const left = all.length - MAX_PLOTS;
  put($("#plots .more"), left > 0 ? `${left} more under Readings` : "");
  return all.sort((a, b) => rank(a) - rank(b)).slice(0, MAX_PLOTS);
}

function markOf({ kind, time, data }) {
  if (kind === "trip") return { time, kind, devices: data.devices, points: data.saw.map((one) => one.point) };
  if (kind === "stop") {
    return data.stop.cause === "trip" ? null : { time, kind, devices: data.stop.devices, points: [] };
  }
  if (kind !== "decision" || data.dry_run || data.decision === "pending") return null;
  const points = data.before.map((one) => one.point);
  return { time, kind: data.decision, devices: [data.target.split(".")[0]], points };
}

function sample({ name, samples }, { time, readings }) {
  const [value, quality] = readings[name] ?? [];
  const next = quality === "good" ? Number(value) : null;
  const [lastTime, last] = samples.at(-1) ?? [-Infinity];
  if (time < lastTime - 5 * STEP) samples.length = 0; // the clock was set back
  if (time >= lastTime + STEP || (next === null) !== (last === null)) samples.push([time, next]);
  while (samples.length && samples[0][0] < time - SPANS.at(-1)) samples.shift();
}

const drawCards = rows($("#plots ul"), (plot) => plot.name, ({ name }) => {
  const [value, canvas] = [el("b"), el("canvas")];
  set(canvas, "role", "img");
  set(canvas, "aria-label", `Plot of ${name}. Its reading and limits are in the table of readings.`);
  const update = (plot, now, span) => {
    put(value, reading(now.readings[name], plot.unit));
    set(value, "class", now.readings[name]?.[1] === "good" ? "live" : "live fault");
    if (!span) return;
    const own = [...marks.values()].filter((m) => m.devices.includes(plot.device) || m.points.includes(name));
    paint(canvas, plot, own, now.time, span);
  };
  return [el("li.card", el("div.head", put(el("h3"), name), value), canvas), update];
});

export function draw(scene) {
  const { devices, history, events, now } = scene;
  if (known.devices !== devices || known.history !== history) plots = choose(scene);
  if (known.events !== events) {
    const fresh = events.map((event) => [event.seq, markOf(event)]).filter(([, mark]) => mark);
    marks = new Map([...new Map([...marks, ...fresh])].slice(-MAX_MARKS));
  }
  known = { devices, history, events };
  if (scene.live) for (const plot of plots) sample(plot, now);
  if (document.hidden) return;
  const due = Math.abs(now.time - paintedAt) >= STEP;
  if (due) paintedAt = now.time;
  const covered = Math.max(0, ...plots.map(({ samples }) => now.time - (samples[0]?.[0] ?? now.time)));
  drawCards(plots, now, due && (SPANS.find((span) => span >= covered) ?? SPANS.at(-1)));
}
