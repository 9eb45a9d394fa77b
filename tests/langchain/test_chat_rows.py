"""A chat that ends in the assistant's turn is never sent, unless a question follows it."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate

import textopt_core as textopt
from textopt_langchain import LangChainAdapter

SYSTEM = ("system", "Route the ticket.")
REPLY = {"role": "assistant", "content": "It is billing."}


def evaluate(runnable, **inputs):
    adapter = LangChainAdapter(runnable, score=lambda row, output: 1)
    return textopt.evaluate(
        adapter.seed_candidate, adapter=adapter, rows=[inputs | {"expected": 1}]
    )


@pytest.mark.parametrize("reply", [REPLY, ("ai", "Billing."), AIMessage("Billing.")])
def test_an_answered_chat_is_refused(llm, server, reply):
    turns = [("user", "My invoice"), reply]
    for runnable, name in (
        (create_agent(llm, system_prompt=SYSTEM[1]), "messages"),
        (ChatPromptTemplate([SYSTEM, ("placeholder", "{chat}")]) | llm, "chat"),
        (ChatPromptTemplate([SYSTEM, ("human", "Answer: {messages}")]) | llm, "messages"),
    ):
        with pytest.raises(textopt.SetupError, match="the assistant's turn"):
            evaluate(runnable, **{name: turns})
    assert not server.requests


def test_history_before_a_question_is_sent_whole(llm, server):
    prompt = ChatPromptTemplate([SYSTEM, ("placeholder", "{messages}"), ("human", "{text}")])
    evaluate(prompt | llm, messages=[("user", "My invoice"), REPLY], text="Why?")
    assert [role for role, _ in server.requests[0].turns] == ["system", "user", "assistant", "user"]
