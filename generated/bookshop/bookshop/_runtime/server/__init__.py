"""Serves MCP over HTTP and stdio, within limits, and shuts down in order."""
