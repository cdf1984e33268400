"""Implements the MCP methods, with one module per feature."""
