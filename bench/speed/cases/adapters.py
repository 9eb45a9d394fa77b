"""`evaluate` through each adapter, beside the same calls made bare.

textopt's side is all that a user waits for: building the adapter, the engine, the run folder and
the statistics. The bare side calls the system and the metric, as many at once, and keeps nothing.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter

import autoevals
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langsmith.evaluation import run_evaluator
from langsmith.schemas import Example, Run

import litellm
import textopt_core as textopt
import textopt_langchain
import textopt_langsmith
from bench.speed import chains, servers, task
from bench.speed.tickets import INSTRUCTION, route, tickets
from bench.speed.timing import OURS, case, new_name
from textopt_litellm import LiteLLMAdapter

light = partial(case, 100, 10_000, per="rollout")
heavy = partial(case, 20, 300, per="rollout")


def beside(count, make_adapter, peer, call, seed=task.SEED):
    rows = tickets(count)

    def ours():
        adapter = make_adapter()
        texts = getattr(adapter, "seed_candidate", seed)
        # Changed texts, as in a search.
        return task.evaluated(adapter, rows, {k: v and f"{v} Be brief." for k, v in texts.items()})

    return {OURS: ours, peer: lambda: task.in_parallel(call, rows)}


@light()
def async_functions(count):
    async def call(row):
        await task.ascore(row, await task.arun(task.SEED, row))

    return beside(count, lambda: task.ADAPTER, "a plain loop", call)


@light()
def sync_functions(count):
    rows, adapter = tickets(count), textopt.FunctionAdapter(task.run, task.score)

    def in_threads():
        with ThreadPoolExecutor(task.CONCURRENCY) as pool:
            return len(list(pool.map(lambda row: task.score(row, task.run(task.SEED, row)), rows)))

    return {OURS: lambda: task.evaluated(adapter, rows), "a thread pool": in_threads}


@light()
def plain_metric(count):
    metric = textopt.ExactMatch()

    async def call(row):
        metric(row, await task.arun(task.SEED, row))

    return beside(count, partial(textopt.FunctionAdapter, task.arun, metric), "a plain loop", call)


@light()
def pipeline(count):
    async def tidy(instruction, given, row):
        return " ".join(row["text"].split())

    async def decide(instruction, given, row):
        return route(instruction, given)

    async def call(row):
        await task.ascore(row, await decide(INSTRUCTION, await tidy("Tidy it.", row, row), row))

    modules = [textopt.Module("tidy", tidy), textopt.Module("system", decide)]
    make = partial(textopt.PipelineAdapter, modules, task.ascore)
    return beside(count, make, "a plain loop", call, task.SEED | {"tidy": "Tidy it."})


def runnable(count, system, to_input=lambda row: {"text": row["text"]}, to_output=str):
    async def call(row):
        has_memory = getattr(system, "checkpointer", None)
        config = {"configurable": {"thread_id": new_name()}} if has_memory else None
        await task.ascore(row, to_output(await system.ainvoke(to_input(row), config)))

    def make():
        return textopt_langchain.LangChainAdapter(
            system, score=task.ascore, to_input=to_input, to_output=to_output
        )

    return beside(count, make, "`ainvoke`", call)


@heavy()
def chain(count):
    return runnable(count, chains.chain())


@heavy()
def chain_over_http(count):
    servers.start()
    return runnable(count, chains.chain(ChatOpenAI(model="gpt-4o-mini")))


@case(10, 50, per="rollout")
def chain_of_20_prompts(count):
    return runnable(count, chains.long_chain(20))


@heavy()
def graph(count):
    return runnable(count, chains.graph(), to_output=itemgetter("queue"))


@heavy()
def graph_with_memory(count):
    return runnable(count, chains.graph(InMemorySaver()), to_output=itemgetter("queue"))


@heavy()
def agent(count):
    return runnable(
        count,
        chains.agent(),
        lambda row: {"messages": [("user", row["text"])]},
        lambda state: state["messages"][-1].text,
    )


@heavy(name="litellm")
def litellm_adapter(count):
    servers.start()
    model, settings = "openai/gpt-4o-mini", {"api_base": os.environ["OPENAI_BASE_URL"]}

    def messages(text):
        return [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": text}]

    async def call(row):
        reply = await litellm.acompletion(model, messages(row["text"]), **settings)
        await task.ascore(row, reply.choices[0].message.content)

    make = partial(LiteLLMAdapter, model, messages("{text}"), score=task.ascore, **settings)
    return beside(count, make, "`litellm.acompletion`", call)


@case(100, 3_000, per="rollout")
def autoevals_scorer(count):
    scorer = autoevals.Levenshtein()

    async def call(row):
        await scorer.eval_async(await task.arun(task.SEED, row), row["expected"])

    make = partial(textopt.FunctionAdapter, task.arun, scorer)
    return beside(count, make, "`eval_async`", call)


@case(100, 3_000, per="rollout")
def langsmith_evaluator(count):
    def correct(outputs, reference_outputs):
        return outputs["output"] == reference_outputs["expected"]

    evaluator, id = run_evaluator(correct), "0" * 32

    async def call(row):
        inputs, outputs = {"text": row["text"]}, {"output": await task.arun(task.SEED, row)}
        run = Run(id=id, trace_id=id, name="", run_type="chain", start_time=0, outputs=outputs)
        evaluator.evaluate_run(run, Example(id=id, inputs=inputs, outputs=row))

    def make():
        return textopt.FunctionAdapter(task.arun, textopt_langsmith.as_metric(correct))

    return beside(count, make, "`evaluate_run`", call)


@case(1, 100, unit="prompts")
def texts(prompts):
    system = chains.long_chain(prompts)
    return {OURS: lambda: textopt_langchain.texts(system), "`get_prompts`": system.get_prompts}


@case(1, 100, unit="prompts")
def apply(prompts):
    system = chains.long_chain(prompts)
    changed = {k: v and f"{v} Be brief." for k, v in textopt_langchain.texts(system).items()}
    return {
        OURS: lambda: textopt_langchain.apply(system, changed),
        "building the chain anew": lambda: chains.long_chain(prompts),
    }
