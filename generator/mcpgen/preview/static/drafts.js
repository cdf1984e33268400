// Stores each tool's draft arguments for the lifetime of the browser tab.

const drafts = new Map();

export function loadDraft(tool) {
  return drafts.get(tool) ?? sessionStorage.getItem(tool) ?? "{}";
}

export function saveDraft(tool, text) {
  drafts.set(tool, text);
  try {
    sessionStorage.setItem(tool, text);
  } catch {
    // A large file exceeds the storage quota. The draft then lasts only until the page reloads.
    sessionStorage.removeItem(tool);
  }
}
