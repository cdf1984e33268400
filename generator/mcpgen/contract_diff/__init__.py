"""Compares what two MCP servers offer to clients, to find breaking changes."""
