"""One call of each metric, on short and long outputs. A third of the outputs are right."""

import json
import random
from functools import partial

import autoevals
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletion

import textopt_core as textopt
from bench.speed import task
from bench.speed.tickets import QUEUES, prose, tickets
from bench.speed.timing import OURS, case

CALLS = 1_000  # more answers than the `re` module keeps patterns for
CRITERION = "It answers the ticket."
metric = partial(case, 1, 30, unit="sentences", per="call")


def samples(size, answer, output=lambda answer, rng: answer):
    """Rows and outputs. `answer(rng)` makes a reference answer, and `output` states one."""
    rng, pairs = random.Random(size), []
    for number, row in enumerate(tickets(CALLS)):
        expected = answer(rng)
        given = answer(rng) if number % 3 else expected
        pairs.append((row | {"expected": expected}, output(given, rng)))
    return pairs


def calling(score, pairs):
    return lambda: len([score(row, output) for row, output in pairs])


def scoring(scorer, pairs):
    return calling(lambda row, output: scorer(output, row["expected"]), pairs)


@metric()
def exact_match(size):
    pairs = samples(size, lambda rng: prose(rng, size))
    return {
        OURS: calling(textopt.ExactMatch(), pairs),
        "autoevals `ExactMatch`, which is strict": scoring(autoevals.ExactMatch(), pairs),
    }


@metric()
def contains(size):
    pairs = samples(
        size, lambda rng: rng.choice(QUEUES), lambda queue, rng: f"{prose(rng, size)} So: {queue}."
    )
    return {
        OURS: calling(textopt.Contains(), pairs),
        "`in`, on folded case": calling(
            lambda row, text: row["expected"] in text.casefold(), pairs
        ),
    }


@metric()
def number_match(size):
    def number(rng):
        return rng.randrange(10**6) / 100

    pairs = samples(size, number, lambda value, rng: f"{prose(rng, size)} So it is {value}.")
    return {
        OURS: calling(textopt.NumberMatch(), pairs),
        "autoevals `NumericDiff`, given the bare number": scoring(
            autoevals.NumericDiff(), samples(size, number)
        ),
    }


@case(3, 30, unit="fields", per="call")
def json_fields(size):
    def fields(rng):
        return {f"field_{n}": prose(rng, 1) if n % 2 else rng.randrange(9) for n in range(size)}

    pairs = samples(size, fields, lambda answer, rng: json.dumps(answer))
    return {
        OURS: calling(textopt.JsonFields(), pairs),
        "autoevals `JSONDiff`": scoring(autoevals.JSONDiff(), pairs),
    }


@metric()
def judge(size):
    """Both ask through an OpenAI client whose `create` answers at once."""

    async def create(messages, tools=None, **settings):
        if tools:
            arguments = json.dumps({"reasons": "It names the queue.", "choice": "Y"})
            function = {"name": "select_choice", "arguments": arguments}
            message = {"tool_calls": [{"id": "1", "type": "function", "function": function}]}
        else:
            marker = messages[-1]["content"].splitlines()[-2]
            message = {"content": f"It names the queue.\n{marker}\nhelpful: 4"}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
        return ChatCompletion(
            id="1", choices=[choice], created=0, model="", object="chat.completion"
        )

    client = AsyncOpenAI(api_key="unused", base_url="http://127.0.0.1:9")
    client.chat.completions.create = create

    async def ask(prompt):
        reply = await client.chat.completions.create([{"role": "user", "content": prompt}])
        return reply.choices[0].message.content

    ours = textopt.Judge(ask, {"helpful": CRITERION})
    theirs = autoevals.ClosedQA(client=client, model="gpt-4o-mini")
    pairs = samples(size, lambda rng: rng.choice(QUEUES), lambda queue, rng: prose(rng, size))
    return {
        OURS: lambda: task.in_parallel(lambda pair: ours(*pair), pairs),
        "autoevals `ClosedQA`": lambda: task.in_parallel(
            lambda pair: theirs.eval_async(pair[1], input=pair[0]["text"], criteria=CRITERION),
            pairs,
        ),
    }
