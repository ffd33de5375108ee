// Asks the gateway for something that needs a token, and tells the person what came of it.
import { $, put, set } from "./dom.js";
import { refusal } from "./words.js";

const PATIENCE_MS = 40_000;
let fading;

export function notice(tone, text) {
  set(put($("#notice"), text), "class", tone);
  clearTimeout(fading);
  fading = setTimeout(put, tone === "good" ? 6000 : 20_000, $("#notice"), "");
}

/** The response; or, once the person has been told why not, null. It never tries again. */
export async function call(method, token, request) {
  let reply;
  try {
    const response = await fetch(`/call/${method}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` },
      body: JSON.stringify(request),
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    reply = await response.json();
  } catch {
    reply = { error: "The gateway did not answer. It may or may not have been done." };
  }
  if (!reply.error && !reply.refusals.length) return reply;
  const partly = reply.cleared?.length ? `Reset ${reply.cleared.join(", ")}. ` : "";
  notice("bad", reply.error ?? `${partly}Refused: ${reply.refusals.map(refusal).join("; ")}`);
  return null;
}
