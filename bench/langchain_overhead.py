"""The CPU that the LangChain adapter adds to a bare `ainvoke` of a three-step chain.

The model is a fake that answers at once, so nothing but LangChain's own work hides the adapter's.
The adapter runs a changed candidate, with tracing, evidence and a metric; the engine is left out.
The floor is what LangChain itself charges for a callback handler that does nothing and for the
rollout's metadata. Exits with 1 if the adapter adds more than 25%.
"""

import asyncio
import statistics
import sys
import time
from types import SimpleNamespace

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough

from textopt_langchain import LangChainAdapter

ROUNDS, CALLS, LIMIT = 61, 20, 0.25
ROW = {"text": "Where is my parcel?"}


class InstantModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "instant"

    def _generate(self, messages, stop=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage("shipping"))])

    async def _agenerate(self, messages, stop=None, **kwargs):
        return self._generate(messages)


class IdleHandler(BaseCallbackHandler):
    run_inline = True

    def on_chat_model_start(self, *args, **kwargs):
        pass


def step(system):
    prompt = ChatPromptTemplate([("system", system), ("human", "{text}")])
    return prompt | InstantModel() | StrOutputParser()


async def score(row, output):
    return output == "shipping"


async def cpu_per_call(call):
    start = time.process_time()
    for _ in range(CALLS):
        await call()
    return (time.process_time() - start) / CALLS


async def added_cpu(label, chain):
    adapter = LangChainAdapter(chain, score=score)
    candidate = {
        name: text and f"{text} Be brief." for name, text in adapter.seed_candidate.items()
    }
    metadata = {"iteration": 1, "phase": "minibatch", "split": "training", "candidate_id": 1}
    context = SimpleNamespace(
        metadata={f"textopt_{name}": value for name, value in metadata.items()},
        grade=lambda metric, *args: metric(*args),
    )
    calls = (
        lambda: chain.ainvoke(ROW),
        lambda: chain.ainvoke(ROW, {"callbacks": [IdleHandler()], "metadata": context.metadata}),
        lambda: adapter.rollout(candidate, ROW, context),
    )
    # They take turns, so that a busy machine slows all alike.
    rounds = [[await cpu_per_call(call) for call in calls] for _ in range(ROUNDS)]
    bare, _, adapted = (statistics.median(each) * 1000 for each in zip(*rounds, strict=True))
    floor, added = (statistics.median(each[i] / each[0] for each in rounds) - 1 for i in (1, 2))
    times = f"bare {bare:.2f} ms, adapter {adapted:.2f} ms"
    print(f"{label}: {times}, {added:+.0%} (floor {floor:+.0%})")
    return added


async def main():
    as_text = {"text": RunnablePassthrough()}
    chains = {
        "prompt | model | parser": step("Route the ticket."),
        "three of those in a row": (
            step("Sum it up.") | as_text | step("Name the subject.") | as_text | step("Route it.")
        ),
    }
    return max([await added_cpu(label, chain) for label, chain in chains.items()]) > LIMIT


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
