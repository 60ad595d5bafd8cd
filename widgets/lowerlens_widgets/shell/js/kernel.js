// Requests to the kernel, and what the user is told of them. `view.py` is the other end.
import { decodeScene } from "./columns.js";
import { element, fill } from "./dom.js";

// A kernel that is free says at once that it has heard, however long the work then takes.
const PATIENCE_MS = 2500;
const SILENCE = "The kernel does not answer. If it is busy, wait. If it was restarted, run this cell again.";

/**
 * `ask` gives the kernel's reply, or null after a failure; `undo` is called when it has had no effect. `fetch` is for
 * data: it changes nothing, so the view stays as it is meanwhile. So it does for `tell`, which needs no data back.
 */
export function connect(model, root, signal, undo = () => {}) {
  const alert = element("div.ll-alert", { role: "alert" });
  const waiting = new Map();

  function settle(problem, isQuiet) {
    fill(alert, problem);
    if (isQuiet) return;
    root.classList.remove("ll-busy");
    if (problem) undo();
  }

  function hear({ id, reply }, [blob] = []) {
    const request = waiting.get(id);
    if (!request) return;
    clearTimeout(request.timer);
    if (!reply) return;
    waiting.delete(id);
    settle(reply.error, request.isQuiet);
    request.resolve(reply.error ? null : { ...reply, blob });
  }

  function send(message, buffers, patience, isQuiet) {
    const id = Math.random().toString(36).slice(2);
    return new Promise((resolve) => {
      waiting.set(id, { resolve, isQuiet, timer: setTimeout(() => settle(SILENCE, isQuiet), patience) });
      try {
        model.send({ ...message, id }, undefined, buffers);
      } catch {
        hear({ id, reply: { error: SILENCE } });
      }
    });
  }

  function ask(message, buffers = [], patience = PATIENCE_MS) {
    root.classList.add("ll-busy");
    return send(message, buffers, patience, false);
  }

  async function fetch(question) {
    const reply = await send(question, [], PATIENCE_MS, true);
    return reply && decodeScene(reply);
  }

  const tell = (message) => send(message, [], PATIENCE_MS, true);
  const areAllQuiet = () => [...waiting.values()].every(({ isQuiet }) => isQuiet);
  const listeners = { "msg:custom": hear, comm_live_update: () => waiting.size && settle(SILENCE, areAllQuiet()) };
  listenTo(model, listeners, signal);
  return { alert, ask, fetch, tell };
}

export function listenTo(model, listeners, signal) {
  for (const [event, listener] of Object.entries(listeners)) {
    model.on(event, listener);
    signal.addEventListener("abort", () => model.off(event, listener));
  }
}
