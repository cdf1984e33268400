// Runs a tool call, including any elicitation and task polling.

import { post } from "./api.js";
import { button, fill, h, note } from "./dom.js";
import { Questions } from "./questions.js";

const rpc = (method, params) => post("rpc", { method, params });
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Call a tool, showing progress and questions in `element`. Returns the result and its last round trip's duration. */
export async function call(name, values, element) {
  const questions = new Questions(element);
  let retry = {};
  for (;;) {
    fill(element, note("Running…"));
    const started = performance.now();
    let result = await rpc("tools/call", { name, arguments: values, ...retry });
    if (result.resultType === "task") result = await pollTask(result, element, questions);
    if (result.resultType !== "input_required") return { result, milliseconds: performance.now() - started };
    retry = { inputResponses: await questions.ask(result.inputRequests ?? {}), requestState: result.requestState };
  }
}

async function pollTask(task, element, questions) {
  const { taskId } = task;
  const progress = note();
  const working = h("div.actions", {}, progress, button("Cancel the task", () => rpc("tasks/cancel", { taskId })));
  while (task.status === "working" || task.status === "input_required") {
    if (task.status === "input_required") {
      const inputResponses = await questions.ask(task.inputRequests);
      // A refused answer leaves the question open, so the next iteration asks it again.
      await rpc("tasks/update", { taskId, inputResponses }).catch(() => {});
    }
    progress.textContent = task.statusMessage ?? "The task is running…";
    if (working.parentNode !== element) fill(element, working);
    await pause(Math.min(task.pollIntervalMs, 500));
    task = await rpc("tasks/get", { taskId });
  }
  if (task.status !== "completed") throw new Error(task.error?.message ?? `The task was ${task.status}.`);
  return task.result;
}
