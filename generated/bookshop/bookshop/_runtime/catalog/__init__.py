"""The tool catalog: tool definitions for tools/list, and search for large APIs."""
