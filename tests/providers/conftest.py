import pytest

from provider_apis import serving


@pytest.fixture
def api():
    with serving() as server:
        yield server
