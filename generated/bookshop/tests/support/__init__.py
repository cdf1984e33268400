"""An MCP client for the server, a mock of its API, and the expected values."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.api", f"{__name__}.client")
