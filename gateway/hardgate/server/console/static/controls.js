// Buttons that need a token. A press must mean what the person saw when they reached for it.
import { call, notice } from "./calls.js";
import { role, token } from "./credential.js";
import { $, el, put, set, show } from "./dom.js";
import { scene } from "./feed.js";

const REACH_MS = 700;
const MAX_REACH_MS = 2500;
const SETTLE_MS = 800;
const states = new WeakMap();
let reach = { began: 0, last: -Infinity };

for (const kind of ["pointermove", "pointerdown"]) {
  addEventListener(kind, ({ target, timeStamp }) => {
    if (!target.closest?.(".controls")) return;
    reach = { began: timeStamp - reach.last > REACH_MS ? timeStamp : reach.began, last: timeStamp };
  }, { passive: true });
}

/** Whether a hand is moving among the buttons, so that their panels should keep still. */
export function reaching() {
  const now = performance.now();
  return now - reach.last < REACH_MS && now - reach.began < MAX_REACH_MS;
}

/**
 * `request()` is called at the press, and `told(reply)` gives the notice's tone and text. A
 * `careful` button takes no press just after it has appeared, moved or changed its `data-means`.
 */
export function button(label, { method, roles, request, told, careful = false }) {
  const node = el("button", label);
  const state = { careful, seen: "", since: 0, busy: false };
  states.set(node, state);
  node.addEventListener("click", async () => {
    if (state.busy) return;
    if (node.ariaDisabled === "true") {
      return notice("warn", "Nothing was done: the page has just changed, or is not live. Look again.");
    }
    if (!roles.includes(role())) {
      if (!$("#sign-in").hidden) $("#token").focus();
      const welcome = roles.filter((one) => one !== "operator" || scene.hello.operators !== "local");
      return notice("warn", `Nothing was done: sign in as ${welcome.join(" or ")} first.`);
    }
    state.busy = true;
    const reply = await call(method, token(), request());
    state.busy = false;
    reach.last = -Infinity;
    if (reply) notice(...told(reply));
  });
  return node;
}

/** Call after each redraw. */
export function settle(live) {
  const now = performance.now();
  const buttons = [...document.querySelectorAll(".controls button")];
  const places = buttons.map((node) => [node.offsetLeft, node.offsetTop, node.dataset.means].join());
  buttons.forEach((node, at) => {
    const state = states.get(node);
    if (state.seen !== places[at]) Object.assign(state, { seen: places[at], since: now });
    set(node, "aria-disabled", !live || (state.careful && now - state.since < SETTLE_MS));
  });
}

/** Returns a node for an operator's controls, and a function that draws them or the way round. */
export function forOperators(...controls) {
  const here = el("span.controls", ...controls);
  const line = el("code");
  const elsewhere = el("span.quiet", "An operator does this on the host: ", line);
  const update = (hello, words) => {
    const allowed = hello.operators !== "local" && hello.may_sign_in;
    show(here, allowed);
    show(elsewhere, !allowed);
    put(line, `hardgate ${words} --site ${hello.simulated ? "SITE/state/simulation" : "SITE"}`);
  };
  return [el("div.operators", here, elsewhere), update];
}

export function reasonField() {
  const field = Object.assign(el("input"), { placeholder: "Reason", maxLength: 1000 });
  set(field, "aria-label", "Reason (optional)");
  return field;
}
