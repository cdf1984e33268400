"""The key-value store that a server's processes share, and the encryption of what it holds."""
