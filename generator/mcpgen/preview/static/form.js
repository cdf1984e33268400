// A form for an object, from its JSON Schema. Empty fields are omitted.

import { control } from "./controls.js";
import { button, fill, lazyDetails, h, newId } from "./dom.js";
import { isObject, own } from "./json.js";
import { flatten, describeType, typeOf } from "./schema.js";

/** Create a form that calls `set` with the whole object after each edit. Arguments in `files` take data: URLs. */
export function form(schema, value, set, files = []) {
  const place = { root: schema, path: [], files };
  return members(flatten(schema, schema), value, (changed) => set(changed ?? {}), place);
}

function members(schema, initial, set, place) {
  const values = new Map(Object.entries(initial ?? {}));
  const required = new Set(schema.required);
  const names = new Set([...required, ...Object.keys(schema.properties ?? {}), ...values.keys()]);
  const fields = [...names].map((name) => {
    const setMember = (value) => {
      if (value === undefined) values.delete(name);
      else values.set(name, value);
      set(values.size ? Object.fromEntries(values) : undefined);
    };
    const member = own(schema.properties, name) ?? schema.additionalProperties;
    return field(name, member, values.get(name), setMember, place, required.has(name));
  });
  return h("div.fields", {}, fields);
}

function items(schema, initial, set, place) {
  const values = [...(initial ?? [])];
  const list = h("div.fields");
  const report = () => {
    const given = values.filter((value) => value !== undefined);
    set(given.length ? given : undefined);
  };
  const row = (value, index) => {
    const setItem = (changed) => {
      values[index] = changed;
      report();
    };
    const remove = button("Remove", () => {
      values.splice(index, 1);
      report();
      draw();
      add.focus();
    }, "quiet");
    remove.ariaLabel = `Remove item ${index + 1}`;
    return h("div.item", {}, field(`#${index + 1}`, schema.items, value, setItem, place, true, false), remove);
  };
  const add = button("Add an item", () => {
    values.push(undefined);
    draw();
    add.previousSibling.querySelector("input, select, textarea, summary").focus();
  });
  const draw = () => fill(list, values.map(row), add);
  draw();
  return list;
}

function field(name, given, value, set, parent, open, required = open) {
  const schema = flatten(given, parent.root);
  const place = { ...parent, path: [...parent.path, name] };
  const [id, hintId] = [newId(), newId()];
  const heading = [
    h("span.name", {}, name),
    required && h("span.required", {}, "required"),
    h("span.muted", {}, describeType(schema)),
  ];
  const hint = schema.description ?? schema.title;
  const description = hint && h("p.hint", { id: hintId, title: hint }, hint);
  if (isContainer(schema, value)) {
    const content = () => h("div", {}, description, (schema.properties ? members : items)(schema, value, set, place));
    // Limit the depth that opens automatically, as a schema may be recursive.
    return lazyDetails("details.field", heading, content, value !== undefined || (open && place.path.length < 4));
  }
  const properties = {
    id,
    name: place.path.join("."),
    "aria-required": required,
    "aria-describedby": hint ? hintId : undefined,
  };
  const input = control(schema, value, set, properties, { dataUrl: place.files.includes(place.path[0]) });
  return h("div.field", {}, h("label", { htmlFor: id }, heading), input, description);
}

function isContainer(schema, value) {
  if (typeOf(schema) === "array") return !schema.properties && (value === undefined || Array.isArray(value));
  const hasMembers = typeOf(schema) === "object" && Object.keys(schema.properties ?? {}).length > 0;
  return hasMembers && (value === undefined || isObject(value));
}
