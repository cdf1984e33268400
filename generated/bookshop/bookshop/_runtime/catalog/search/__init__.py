"""Full-text search over tools. Imported on the first search."""
