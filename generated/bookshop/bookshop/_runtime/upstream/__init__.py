"""Requests to the APIs behind the server. `sender.Upstreams.send` is the entry point."""
