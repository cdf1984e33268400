"""Authenticates and authorizes the server's clients. `verifier` checks JWTs."""
