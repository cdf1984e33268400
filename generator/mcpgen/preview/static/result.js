// A tool's result, block by block.

import { jsonBlock, textBlock } from "./code.js";
import { counted, lazyDetails, h, note, webLink } from "./dom.js";

const BLOCKS = new Map([
  ["text", ({ text }) => textBlock(text)],
  ["image", ({ data, mimeType }) => binary(data, mimeType)],
  ["audio", ({ data, mimeType }) => binary(data, mimeType)],
  ["resource_link", ({ uri, name }) => h("p.note", {}, `${name}: `, webLink(uri))],
  ["resource", ({ resource }) => [note(resource.uri), embedded(resource)]],
]);

export function resultView(result) {
  const blocks = result.content.map((block) => (BLOCKS.get(block.type) ?? jsonBlock)(block));
  return [
    blocks.length ? blocks : note("The result has no content."),
    lazyDetails("details.raw", "The whole MCP result", () => jsonBlock(result)),
  ];
}

function embedded({ text, blob, mimeType }) {
  return text === undefined ? binary(blob, mimeType ?? "application/octet-stream") : textBlock(text);
}

function binary(base64, type) {
  const src = `data:${type};base64,${base64}`;
  // Saved and never opened: a browser would run a page or an SVG that it was shown.
  const download = h("a", { href: `data:application/octet-stream;base64,${base64}`, download: "result" }, "Download");
  return h(
    "figure",
    {},
    type.startsWith("image/") && h("img", { src, alt: "The image in the result" }),
    type.startsWith("audio/") && h("audio", { src, controls: true }),
    h("figcaption.muted", {}, `${type}, ${counted(atob(base64).length, "byte")} `, download),
  );
}
