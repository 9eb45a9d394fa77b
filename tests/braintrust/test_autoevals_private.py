"""The private names of autoevals still do what the integration expects of them."""

from contextvars import copy_context

import autoevals
from openai import OpenAI

from textopt_braintrust import private


def test_the_client_given_to_init_is_found(server):
    def client_after_init(client):
        autoevals.init(client=client)
        return private.default_client()

    client = OpenAI(base_url=server.base_url, api_key="none")
    assert copy_context().run(client_after_init, client).openai is client


def test_a_scorer_has_its_own_name_and_its_partial_arguments():
    judge = autoevals.LLMClassifier("tone", "Is {{output}} polite?", {"Y": 1, "N": 0})
    assert private.scorer_name(judge) == "tone"
    assert private.partial_arguments(autoevals.Levenshtein.partial(expected="a")()) == {"expected"}


def test_a_scorer_has_the_methods_that_subclasses_override():
    for name in private.SYNC_METHODS | private.ASYNC_METHODS:
        assert callable(getattr(autoevals.Levenshtein, name))
