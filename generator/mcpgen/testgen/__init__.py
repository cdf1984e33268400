"""Plans the test suite of a generated server: sample arguments and the requests that they must produce."""
