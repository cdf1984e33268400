// URL routing. The fragment names only the open tool: following a link never fills in or runs anything.

export const linkTo = (tool) => `#${new URLSearchParams({ tool })}`;
export const openTool = () => new URLSearchParams(location.hash.slice(1)).get("tool");
