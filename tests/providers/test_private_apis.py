"""Fails when another library moves a private name that the engine uses."""

import contextvars
from importlib import import_module
from operator import attrgetter

import pytest

from textopt_core.engine.providers import private_apis


@pytest.mark.parametrize(("module", "name"), [each[:2] for each in private_apis.RETRY_WRAPPERS])
def test_each_wrapped_function_exists(module, name):
    assert callable(attrgetter(name)(import_module(module)))


@pytest.mark.parametrize("module", ["httpcore", "httpcore2"])
def test_an_empty_pool_shares_no_list_with_its_original(module):
    pool = import_module(module).AsyncConnectionPool()
    empty = private_apis.empty_pool_like(pool)
    assert vars(empty).keys() == vars(pool).keys()
    lists = [name for name, value in vars(pool).items() if isinstance(value, list)]
    assert lists and all(getattr(empty, name) is not getattr(pool, name) for name in lists)


def test_what_langsmith_was_configured_with_can_be_read():
    import langsmith

    def read():
        try:
            langsmith.configure(enabled=True, project_name="the application")
            return private_apis.langsmith_process_settings()
        finally:
            langsmith.configure(enabled=None, project_name=None)

    assert contextvars.copy_context().run(read) == (True, "the application")
