"""LangChain systems for the tickets, on a model that answers at once."""

import random
from typing import TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough, RunnableSequence
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

from bench.speed.tickets import INSTRUCTION, chat, prose

USAGE = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}


class InstantModel(BaseChatModel):
    """Given tools, it calls one before it answers."""

    @property
    def _llm_type(self):
        return "instant"

    def bind_tools(self, tools, **settings):
        return self.bind(tools=[each.name for each in tools])

    def _generate(self, messages, stop=None, tools=(), **settings):
        if tools and messages[-1].type != "tool":
            call = {"id": "1", "name": tools[0], "args": {"ticket": messages[-1].text}}
            reply = AIMessage("", tool_calls=[call], usage_metadata=USAGE)
        else:
            reply = AIMessage(chat([each.text for each in messages]), usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **settings):
        return self._generate(messages, **settings)


def chain(model=None, system=INSTRUCTION):
    prompt = ChatPromptTemplate([("system", system), ("human", "{text}")])
    return prompt | (model or InstantModel()) | StrOutputParser()


def long_chain(prompts):
    rng = random.Random(0)
    notes = [
        RunnablePassthrough.assign(**{f"note{number}": chain(system=prose(rng, 12))})
        for number in range(prompts - 1)
    ]
    return RunnableSequence(*notes, chain()) if notes else chain()


class State(TypedDict):
    text: str
    draft: str
    queue: str


def graph(checkpointer=None):
    first, second = chain(system="Guess the ticket's queue."), chain()

    async def draft(state):
        return {"draft": await first.ainvoke(state)}

    async def decide(state):
        return {"queue": await second.ainvoke(state)}

    builder = StateGraph(State).add_sequence([draft, decide]).add_edge(START, "draft")
    return builder.compile(checkpointer)


def agent():
    @tool
    async def look_up(ticket: str) -> str:
        """Find the order that a ticket is about."""
        return f"One order was found for: {ticket}"

    return create_agent(InstantModel(), [look_up], system_prompt=INSTRUCTION)
