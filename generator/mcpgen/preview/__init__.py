"""The preview page and automatic reloading of `mcpgen serve`. Neither is part of a generated server."""
