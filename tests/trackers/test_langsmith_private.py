"""The private attributes of LangSmith's client still do what the reporter expects of them."""

from langsmith import Client

from textopt_langsmith.private import Mask, has_credentials


def test_a_client_without_a_key_or_a_profile_has_no_credentials(smith, monkeypatch, tmp_path):
    assert has_credentials(Client(auto_batch_tracing=False))
    monkeypatch.delenv("LANGSMITH_API_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert not has_credentials(Client(api_key="", auto_batch_tracing=False))


def test_the_clients_hide_settings_are_applied(smith):
    mask = Mask(Client(hide_outputs=True, auto_batch_tracing=False))
    assert mask.inputs({"text": "a"}) == {"text": "a"}
    assert mask.outputs({"answer": "b"}) == {}
    assert mask.text("Expected b.") is None
