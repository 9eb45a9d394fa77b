"""The undocumented parts of DSPy still do what the integration expects of them."""

import datetime

import dspy

from textopt_dspy import private


def test_the_current_adapter_is_the_configured_one_or_else_the_default():
    assert isinstance(private.current_adapter(), dspy.Adapter)
    with dspy.context(adapter=(adapter := dspy.JSONAdapter())):
        assert private.current_adapter() is adapter


def test_a_value_is_serialized_as_json_data():
    assert private.serialize_for_json({"day": datetime.date(2020, 1, 2)}) == {"day": "2020-01-02"}


def test_the_response_to_a_request_has_a_text_and_a_finish_reason(server, make_lm):
    server.respond = lambda request: "Hello"
    lm = make_lm().copy(cache=False)
    response = lm(private.build_request(lm, "Hi", {}))
    assert (private.response_text(response), response.finish_reason) == ("Hello", "stop")
