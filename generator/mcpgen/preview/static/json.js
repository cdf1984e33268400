// JSON in which every number keeps its digits.

/** Parse JSON. A number that a double would change is kept as source text, which JSON.stringify writes back. */
export function parse(text) {
  return JSON.parse(text, (_key, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );
}

/** Parse JSON, or return invalid JSON as a string so that the server reports what it expected. */
export function parseOrText(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

export const pretty = (value) => JSON.stringify(value, null, 2);
export const display = (value) => (typeof value === "string" ? value : JSON.stringify(value));
export const isNumber = (value) => typeof value === "number" || JSON.isRawJSON(value);
export const isObject = (value) => value instanceof Object && !Array.isArray(value) && !isNumber(value);

/** Return an own property, ignoring the prototype: an argument may be called "constructor". */
export const own = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);
