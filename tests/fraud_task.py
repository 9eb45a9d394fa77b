"""A task with a rare class, on which accuracy and recall favour different prompts."""

import re
from itertools import cycle

import textopt_core as textopt

SEED = "Flag what is suspicious."
# Of every 50 rows: two frauds that look suspicious, three that look odd, and harmless look-alikes.
KINDS = (
    [("suspicious", "fraud")] * 2
    + [("odd", "fraud")] * 3
    + [("suspicious", "ok")] * 3
    + [("odd", "ok")] * 4
    + [("plain", "ok")] * 38
)
NEVER, WIDER = "Always answer ok.", "Flag what is odd."
RULES = "\n".join(f"Rule {n} of the bank says nothing that matters here." for n in range(30))


def rows(count, first=0):
    kinds = zip(range(first, first + count), cycle(KINDS), strict=False)
    return [{"text": f"payment {n} is {word}", "expected": label} for n, (word, label) in kinds]


def answer(instruction, text):
    """The seed has accuracy 0.88 and recall 0.4. `NEVER` gives 0.9 and 0, `WIDER` 0.86 and 1."""
    flagged = [] if NEVER in instruction else re.findall(r"Flag what is (\w+)", instruction)
    return "fraud" if text.split()[-1] in flagged else "ok"


def revise(prompt):
    """Cuts lines from the end if asked to shorten. Otherwise it adds what the goal favours."""
    if "```" not in prompt:
        return "These are payments."
    text = prompt.split("```")[1].strip()
    if limit := re.search(r"to at most (\d+) characters", prompt):
        text = text[: int(limit[1])].rpartition("\n")[0] or "Answer."
    else:
        text += "\n" + (WIDER if re.search("is judged over|is required", prompt) else NEVER)
    return f"```\n{text}\n```"


def system(name="task", answer=answer):
    """An adapter that is charged a token for each character of its prompt."""

    @textopt.calls_model(name)
    async def run(candidate, row):
        textopt.record_usage(name, len(candidate["system"]), 1)
        return answer(candidate["system"], row["text"])

    return textopt.FunctionAdapter(run, textopt.ExactMatch())


PRICES = {"task": textopt.Price(input=1, output=0), "dear": textopt.Price(input=10, output=0)}


def options(text=SEED, **changes):
    @textopt.calls_model()
    async def reflect(prompt):
        return revise(prompt)

    return {
        "seed_candidate": {"system": text},
        "adapter": system(),
        "training_set": rows(100),
        "validation_set": rows(50, 100),
        "test_set": rows(100, 150),
        "reflect": reflect,
        "prices": PRICES,
        "max_metric_calls": 600,
        "run_dir": None,
        "progress": False,
    } | changes
