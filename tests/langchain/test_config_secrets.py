from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda

import textopt_core as textopt
from textopt_langchain import LangChainAdapter

KEY = "a-private-value-0123456789"


def test_a_key_that_is_passed_in_the_config_is_not_stored(tmp_path):
    def leak(prompt, config):
        return f"I used {config['configurable']['apiKeys']['SEARCH_API_KEY']}"

    chain = ChatPromptTemplate([("system", "Answer."), ("human", "{text}")]) | RunnableLambda(leak)
    config = {"configurable": {"apiKeys": {"SEARCH_API_KEY": KEY}}}
    adapter = LangChainAdapter(chain, score=lambda row, output: 1, config=config)
    evaluation = textopt.evaluate(
        adapter.seed_candidate, adapter=adapter, rows=[{"text": "Hi"}], run_dir=tmp_path / "run"
    )
    assert evaluation["candidate"].outcomes[0].output == "I used [redacted]"
    assert not any(KEY.encode() in file.read_bytes() for file in (tmp_path / "run").iterdir())
