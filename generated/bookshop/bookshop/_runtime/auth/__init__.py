"""Authenticates and authorizes the server's clients. `authenticator` checks their tokens."""
