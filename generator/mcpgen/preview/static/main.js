// Starts the page, and updates it when the URL changes or the server is rebuilt.

import { post } from "./api.js";
import { byId, fill, h, problem } from "./dom.js";
import { findingsView } from "./findings.js";
import { overview } from "./overview.js";
import { openTool } from "./routes.js";
import { Sidebar } from "./sidebar.js";
import { ToolView } from "./tool.js";

const POLL_MILLISECONDS = 400;
const STATES = { live: "Watching for changes", building: "Rebuilding…", broken: "Build failed", offline: "Offline" };

const sidebar = new Sidebar();
const toolViews = new Map();
let server;
let failure = [];
let revision;

async function poll() {
  try {
    const status = await post("status");
    if (status.revision !== revision) await load();
    revision = status.revision;
    showState(status.building ? "building" : failure.length ? "broken" : "live");
  } catch (error) {
    revision = undefined;
    if (byId("status").dataset.state !== "offline") fill(byId("notices"), h("p.notice.error", {}, error.message));
    showState("offline");
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

function showState(state) {
  const element = byId("status");
  if (element.dataset.state === state) return;
  element.dataset.state = state;
  element.textContent = STATES[state];
}

async function load() {
  ({ server, failure } = await post("overview"));
  fill(byId("title"), server.title);
  fill(byId("version"), server.version);
  const broken = h("strong", {}, "The last edit does not build. The last good server keeps running.");
  const restart = server.missingUrl && " Set it and start again. Until then no tool runs, here or at /mcp.";
  fill(
    byId("notices"),
    failure.length > 0 && h("div.notice.error", {}, broken, findingsView(failure)),
    server.disabledReason && h("p.notice", {}, server.disabledReason, restart),
  );
  sidebar.update(server);
  await show();
}

async function show() {
  const name = openTool();
  const view = name === null ? overview(server) : await toolView(name).catch((error) => problem(error.message));
  if (name !== openTool()) return;
  if (!view.isConnected) fill(byId("view"), view);
  document.title = [name, server.title, "mcpgen"].filter(Boolean).join(" · ");
}

async function toolView(name) {
  if (!toolViews.has(name)) toolViews.set(name, new ToolView(name));
  await toolViews.get(name).update(server);
  return toolViews.get(name).element;
}

function start() {
  fill(byId("endpoint"), `${location.origin}/mcp`);
  byId("skip").onclick = () => byId("main").focus();
  addEventListener("hashchange", async () => {
    if (!server) return;
    sidebar.markOpenTool();
    await show();
    byId("main").scrollTop = 0;
    byId("main").focus();
  });
  poll();
}

if (JSON.rawJSON) start();
else fill(byId("view"), problem("This browser would round large integers. The preview needs one with JSON.rawJSON."));
