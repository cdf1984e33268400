// The view of one tool: its arguments, request, result and definition.

import { post, latestOnly } from "./api.js";
import { call } from "./call.js";
import { jsonBlock, validationErrorBlock, requestBlock } from "./code.js";
import { button, card, copyButton, counted, fill, h, note, number, problem, switcher } from "./dom.js";
import { Editor } from "./editor.js";
import { findingsView } from "./findings.js";
import { pretty } from "./json.js";
import { resultView } from "./result.js";

const DEFINITIONS = { listed: "As listed", found: "As found", whole: "Whole" };

export class ToolView {
  #name;
  #editor;
  #disabledReason = "";
  #running = false;
  #definitionKind;
  #requestText = "";
  #heading = h("header.heading");
  #findings = h("div");
  #definition = h("div");
  #request = h("div");
  #outcome = h("span.outcome", { role: "status" });
  #result = h("div", {}, note("Run the tool to see what a model gets back."));
  #runButton = button("Run", () => this.#run(), "primary");
  #copyRequest = copyButton("Copy the request", () => this.#requestText);
  #preview = latestOnly("request", (answer) => this.#showRequest(answer));

  constructor(name) {
    this.#name = name;
    this.#editor = new Editor(name, () => this.#check());
    const footer = h("footer.actions", {}, this.#runButton, h("kbd", {}, "Ctrl+Enter"));
    const onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.#run();
    };
    const input = card("Arguments", this.#editor.switcher, this.#editor.element, footer);
    const output = [card("Request", this.#copyRequest, this.#request), card("Result", this.#outcome, this.#result)];
    const bench = h("div.bench", { onkeydown }, input, h("div.stack", {}, output));
    this.element = h("article.stack", {}, this.#heading, bench, this.#findings, this.#definition);
  }

  /** Update the view after each rebuild, keeping the input, any open question and the result. */
  async update(server) {
    const detail = await post("tool", { name: this.#name });
    const tool = server.tools.find((each) => each.name === this.#name);
    const findings = tool.findings.map((index) => server.findings[index]);
    const whole = detail.definitions.whole.value;
    this.#disabledReason = server.disabledReason;
    this.#enable();
    fill(this.#heading, heading(tool, detail, whole));
    fill(this.#findings, findings.length > 0 && card("Findings", null, findingsView(findings)));
    this.#showDefinition(detail.definitions);
    this.#editor.describe(whole.inputSchema, detail.files);
    this.#check();
  }

  #showDefinition(definitions) {
    const [body, cost] = [h("div"), h("span.muted")];
    const kinds = Object.keys(definitions);
    const show = (kind) => {
      this.#definitionKind = kind;
      fill(body, jsonBlock(definitions[kind].value));
      fill(cost, `about ${counted(definitions[kind].tokens, "token")}`);
    };
    show(kinds.includes(this.#definitionKind) ? this.#definitionKind : kinds[0]);
    const options = Object.fromEntries(kinds.map((kind) => [kind, DEFINITIONS[kind]]));
    const copy = copyButton("Copy the definition", () => pretty(definitions[this.#definitionKind].value));
    const aside = [cost, copy, switcher("Definition", options, this.#definitionKind, show)];
    fill(this.#definition, card("What a model reads", aside, body));
  }

  #check() {
    const { value, problem } = this.#editor.state;
    this.#preview(problem ? null : { name: this.#name, arguments: value });
    if (problem) this.#showRequest({ problem });
  }

  #showRequest(answer) {
    this.#requestText = answer.request ?? "";
    this.#copyRequest.hidden = !answer.request;
    if (answer.request) fill(this.#request, requestBlock(answer.request));
    else fill(this.#request, answer.note ? note(answer.note) : validationErrorBlock(answer.problem));
  }

  async #run() {
    if (this.#running || this.#disabledReason) return;
    const { value, problem: parseError } = this.#editor.state;
    fill(this.#outcome);
    if (parseError) return fill(this.#result, problem(parseError));
    this.#enable(true);
    try {
      const { result, milliseconds } = await call(this.#name, value, this.#result);
      fill(this.#result, resultView(result));
      fill(this.#outcome, h("span.muted", {}, `${number(Math.round(milliseconds))} ms`), statusChip(result.isError));
    } catch (error) {
      fill(this.#result, problem(error.message));
      fill(this.#outcome, statusChip(true));
    }
    this.#enable(false);
    if (document.activeElement === document.body) this.#runButton.focus({ preventScroll: true });
  }

  #enable(running = this.#running) {
    this.#running = running;
    // A disabled button would lose the focus.
    this.#runButton.ariaDisabled = running || Boolean(this.#disabledReason);
    this.#runButton.title = this.#disabledReason;
  }
}

const statusChip = (failed) => (failed ? h("span.chip.error", {}, "Error") : h("span.chip.good", {}, "OK"));

function heading(tool, detail, { description, annotations }) {
  const traits = [
    [annotations.readOnlyHint, "good", "read-only"],
    [annotations.destructiveHint, "error", "destructive"],
    [detail.confirms, "warning", "asks first"],
    [detail.task, "plain", "task"],
    [tool.deprecated, "warning", "deprecated"],
    [!tool.listed, "plain", "found by search"],
    [tool.findings.length > 0, "warning", counted(tool.findings.length, "finding")],
    ...detail.scopes.map((scope) => [true, "plain", `scope ${scope}`]),
  ];
  const chips = traits.map(([holds, kind, label]) => holds && h(`span.chip.${kind}`, {}, label));
  return [
    h("div.title", {}, h("h1", {}, tool.name), chips),
    tool.method && h("p.route", {}, h("strong.verb", { "data-method": tool.method }, tool.method), " ", tool.path),
    description && h("p.prose", { tabIndex: description.length > 400 ? 0 : undefined }, description),
  ];
}
