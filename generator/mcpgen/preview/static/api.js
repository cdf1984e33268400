// The client for the preview's JSON API.

import { parse } from "./json.js";

const KEY = new URLSearchParams(location.search).get("key") ?? "";

/** Call an API method. Throws an Error with a message for the user. */
export async function post(method, body = {}) {
  const response = await fetch(`api/${method}`, {
    method: "POST",
    headers: { "content-type": "application/json", "preview-key": KEY },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error("mcpgen serve does not answer. This page reconnects when it is started again.");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return parse(text);
}

/** Return a function that calls `method` one request at a time, and shows only the response to the latest input. */
export function latestOnly(method, show) {
  let wanted = null;
  let busy = false;
  return async (body) => {
    wanted = body;
    if (busy) return;
    busy = true;
    while (wanted) {
      const sent = wanted;
      const answer = await post(method, sent).catch((error) => ({ problem: error.message }));
      if (wanted === sent) {
        wanted = null;
        show(answer);
      }
    }
    busy = false;
  };
}
