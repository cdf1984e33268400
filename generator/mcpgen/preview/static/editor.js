// The editor for a tool's arguments. Its form view and its JSON view edit the same text.

import { fill, h, note, switcher } from "./dom.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { form } from "./form.js";
import { isObject, parse, pretty } from "./json.js";

export class Editor {
  element = h("div.body.editor");
  switcher = h("div");
  #tool;
  #changed;
  #view = "form";
  #schema;
  #files;

  constructor(tool, changed) {
    this.#tool = tool;
    this.#changed = changed;
  }

  /** The parsed arguments as `{value}`, or `{problem}` if the text is not a JSON object. */
  get state() {
    try {
      const value = parse(loadDraft(this.#tool).trim() || "{}");
      return isObject(value) ? { value } : { problem: "The arguments must be a JSON object." };
    } catch (error) {
      return { problem: `The arguments are not JSON: ${error.message}` };
    }
  }

  /** Set the schema and redraw, keeping the input and the caret position. */
  describe(schema, files) {
    if (pretty([schema, files]) === pretty([this.#schema, this.#files])) return;
    [this.#schema, this.#files] = [schema, files];
    if (this.state.problem) this.#view = "json";
    const focused = this.element.querySelector(":focus");
    this.#draw();
    fill(this.switcher, switcher("View", { form: "Form", json: "JSON" }, this.#view, (view) => this.#choose(view)));
    const same = focused?.name && this.element.querySelector(`[name="${CSS.escape(focused.name)}"]`);
    if (!same) return;
    same.focus();
    if (typeof same.selectionStart === "number") same.setSelectionRange(focused.selectionStart, focused.selectionEnd);
  }

  #choose(view) {
    if (view === "form" && this.state.problem) {
      this.element.querySelector("textarea").focus();
      return false;
    }
    this.#view = view;
    this.#draw();
  }

  #draw() {
    fill(this.element, this.#view === "form" ? this.#form() : this.#json());
  }

  #form() {
    const fields = form(this.#schema, this.state.value, (value) => this.#save(pretty(value)), this.#files);
    return fields.children.length ? fields : note("This tool names no arguments.");
  }

  #json() {
    return h("textarea.json", {
      name: "arguments as JSON",
      "aria-label": "Arguments as JSON",
      spellcheck: false,
      value: loadDraft(this.#tool),
      oninput: ({ target }) => this.#save(target.value),
    });
  }

  #save(text) {
    saveDraft(this.#tool, text);
    this.#changed();
  }
}
