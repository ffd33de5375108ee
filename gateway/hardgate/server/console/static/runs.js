// Each agent's run, to pause, resume or abort.
import { button, reasonField } from "./controls.js";
import { $, chip, el, facts, put, rows, set, show } from "./dom.js";
import { quantity } from "./words.js";

const TONES = { active: "busy", paused: "warn", aborted: "bad" };

function card({ agent }) {
  const reason = reasonField();
  const act = (label, done, careful) =>
    button(label, {
      method: "Supervise",
      roles: ["supervisor", "operator"],
      careful,
      request: () => ({ action: label.toLowerCase(), agent, reason: reason.value }),
      told: () => {
        reason.value = "";
        return ["good", `${agent} ${done}`];
      },
    });
  // Three buttons that keep their places: a second press on Pause must never be Resume.
  const pause = act("Pause", "is paused. Its devices stay as they are.", false);
  const resume = act("Resume", "may go on.", true);
  const abort = act("Abort", "is aborted. Its devices are being made safe.", true);
  const controls = el("div.controls", reason, pause, resume, abort);
  const [state, list] = [el("span"), el("dl.live")];
  const drawFacts = facts(list);
  const update = (run, hello) => {
    chip(state, TONES[run.state] ?? "plain", run.state);
    set(resume, "data-means", `${run.id} ${run.state} ${run.by}`);
    show(controls, hello.may_sign_in);
    drawFacts([
      ["Objective", run.objective],
      ["Why", run.state !== "active" && [run.by, run.reason].filter(Boolean).join(": ")],
      ["Guidance", run.guidance],
      ["Commands", `${run.permitted} permitted, ${run.refused} refused`],
      ["Spent", run.spent.map((one) => `${one.budget} ${quantity(one.amount, one.unit)}`).join("\n")],
    ]);
  };
  return [el("li.card", el("div.head", put(el("h3"), agent), state), controls, list), update];
}

const drawCards = rows($("#runs ul"), (run) => run.agent, card);

export function draw({ hello, now }) {
  const open = now.runs.filter((run) => run.state !== "complete");
  show($("#runs"), open.length);
  drawCards(open, hello);
}
