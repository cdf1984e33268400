// Shows a tool's elicitation requests to the user.

import { requestBlock } from "./code.js";
import { button, fill, h, problem, webLink } from "./dom.js";
import { form } from "./form.js";

export class Questions {
  #element;
  #responses = new Map();

  constructor(element) {
    this.#element = element;
  }

  /** Show `requests` one at a time, and return the responses under the same keys. */
  async ask(requests) {
    for (const [key, { params }] of Object.entries(requests)) this.#responses.set(key, await this.#show(key, params));
    return Object.fromEntries(Object.keys(requests).map((key) => [key, this.#responses.get(key)]));
  }

  #show(key, params) {
    const { promise, resolve } = Promise.withResolvers();
    const kind = key.startsWith("confirm-") ? confirmation : params.mode === "url" ? visit : fields;
    const before = this.#responses.get(key);
    const content = kind(params, resolve, before?.content);
    const question = h("div.question", { role: "group", "aria-label": "Question", tabIndex: -1 }, content);
    // After an invalid answer, the server asks again without giving a reason.
    fill(this.#element, before && problem("The answer did not fit the form, or came too late."), question);
    // Focus the group, not the confirm button: a second press of Enter must not confirm.
    question.focus();
    return promise;
  }
}

function confirmation({ message }, respond) {
  const [, headline, request] = /^(.*?)(?:\n\n([A-Z]+ https?:.*))?$/s.exec(message);
  const confirm = () => respond({ action: "accept", content: { confirm: true } });
  return [
    h("p.message", {}, headline),
    request && requestBlock(request),
    actions(button("Confirm", confirm, "danger"), respond),
  ];
}

function visit({ message, url }, respond) {
  const done = button("Done", () => respond({ action: "accept" }), "primary");
  return [h("p.message", {}, message), h("p", {}, webLink(url)), actions(done, respond)];
}

function fields({ message, requestedSchema: schema }, respond, before) {
  const defaults = Object.entries(schema.properties).filter(([, field]) => "default" in field);
  let content = before ?? Object.fromEntries(defaults.map(([name, field]) => [name, field.default]));
  const send = button("Send", () => respond({ action: "accept", content }), "primary");
  return [h("p.message", {}, message), form(schema, content, (value) => (content = value)), actions(send, respond)];
}

function actions(accept, respond) {
  return h("div.actions", {}, accept, button("Decline", () => respond({ action: "decline" })));
}
