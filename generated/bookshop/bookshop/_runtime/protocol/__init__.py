"""Parses and validates MCP messages and implements the protocol's methods, independently of the transport."""
