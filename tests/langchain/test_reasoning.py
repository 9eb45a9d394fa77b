import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

from textopt_core.testing import try_adapter
from textopt_langchain import LangChainAdapter


@pytest.mark.parametrize(
    ("parser", "read"),
    [
        (StrOutputParser(), lambda output: output),
        (lambda message: message, lambda output: output.content),
        (lambda message: {"messages": [message]}, lambda output: output["messages"][-1].content),
    ],
)
def test_reasoning_is_not_graded_stored_or_made_a_demo(server, llm, parser, read):
    server.respond = lambda request: "<think>Shipping? No.</think>\nbilling"
    chain = ChatPromptTemplate([("system", "Route."), ("human", "{text}")]) | llm | parser
    adapter = LangChainAdapter(chain, score=lambda row, output: read(output) == "billing")
    rollout = try_adapter(adapter, adapter.seed_candidate, {"text": "my refund"})
    assert rollout.score.value == 1 and "think" not in str(rollout.output)
    assert [step.output for step in rollout.steps if step.component == "demos"] == ["billing"]
