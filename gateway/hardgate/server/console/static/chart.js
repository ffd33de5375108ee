// Paints one plot.
import { clock, quantity } from "./words.js";

const INK = { grid: "#2b3442", label: "#a3afc0", line: "#62c3ff", limit: "#ffc94d", stop: "#ff8585", command: "#eef2f7" };
// Seconds without a sample, after which the line is broken.
const GAP = 3;

function range({ boolean, samples, limits }) {
  if (boolean) return [0, 1];
  const values = [...samples.map(([, value]) => value), ...limits.map(({ at }) => at)].filter(Number.isFinite);
  if (!values.length) return [0, 1];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  // Without a least height, noise in the last digit would look like an event.
  const least = 0.05 * Math.max(Math.abs(low), Math.abs(high)) || 1;
  const step = 10 ** Math.floor(Math.log10(Math.max(high - low, least)));
  const margin = Math.max(0, least - (high - low)) / 2;
  return [Math.floor((low - margin) / step) * step, Math.ceil((high + margin) / step) * step];
}

export function paint(canvas, plot, marks, end, span) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";

  const [low, high] = range(plot);
  const ticks = plot.boolean ? [[0, "false"], [1, "true"]] : [low, (low + high) / 2, high].map((at) => [at, quantity(at)]);
  const left = 8 + Math.max(26, ...ticks.map(([, text]) => pen.measureText(text).width));
  const [right, top, bottom] = [width - 4, 16, height - 28];
  const x = (time) => right - ((end - time) / span) * (right - left);
  const y = (value) => bottom - ((value - low) / (high - low)) * (bottom - top);

  function write(text, colour, align, atX, atY) {
    Object.assign(pen, { fillStyle: colour, textAlign: align });
    pen.fillText(text, atX, atY);
  }

  function rule(colour, dash, fromX, fromY, toX, toY) {
    pen.strokeStyle = colour;
    pen.setLineDash(dash);
    pen.beginPath();
    pen.moveTo(fromX, fromY);
    pen.lineTo(toX, toY);
    pen.stroke();
  }

  for (const [at, text] of ticks) {
    rule(INK.grid, [], left, y(at), right, y(at));
    write(text, INK.label, "right", left - 6, y(at));
  }
  write(clock(1000 * (end - span)), INK.label, "left", left, height - 6);
  write(clock(1000 * end), INK.label, "right", right, height - 6);
  for (const { at, name } of plot.limits) {
    rule(INK.limit, [5, 4], left, y(at), right, y(at));
    write(`${name} ${quantity(at, plot.unit)}`, INK.limit, "left", left + 2, y(at) - 8);
  }
  let labelledAt = -Infinity;
  for (const { time, kind } of marks.filter((mark) => mark.time >= end - span)) {
    if (kind === "permitted") write("▲", INK.command, "center", x(time), bottom + 9);
    else if (kind === "refused") write("×", INK.limit, "center", x(time), bottom + 9);
    else {
      rule(INK.stop, [], x(time), top, x(time), bottom + 4);
      if (x(time) - labelledAt > 30) write(kind, INK.stop, "right", (labelledAt = x(time)) - 3, top + 9);
    }
  }

  Object.assign(pen, { strokeStyle: INK.line, lineWidth: 2, lineJoin: "round", lineCap: "round" });
  pen.setLineDash([]);
  pen.beginPath();
  let [lastTime, last] = [-Infinity, null];
  for (const [time, value] of plot.samples) {
    if (value !== null) {
      if (last === null || time - lastTime > GAP) pen.moveTo(x(time) - 0.1, y(value));
      else if (plot.stepped) pen.lineTo(x(time), y(last));
      pen.lineTo(x(time), y(value));
    }
    [lastTime, last] = [time, value];
  }
  pen.stroke();
}
