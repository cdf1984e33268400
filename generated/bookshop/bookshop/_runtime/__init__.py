"""The MCP server runtime. Everything specific to one API is declared outside this package."""

__version__ = "0.2.0"
"""The mcpgen release that this runtime belongs to."""
