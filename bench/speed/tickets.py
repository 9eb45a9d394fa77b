"""Generated support tickets, and instant stand-ins for the models that route them.

Each ticket names a product, and each product has a queue. The task model knows a third of the
products, and those that its prompt names. The reflection model adds rules from the feedback.
"""

import random
import re
import zlib
from functools import cache
from itertools import accumulate

QUEUES = ["billing", "shipping", "account", "bugs", "returns", "sales", "privacy", "warranty"]
INSTRUCTION = (
    "You route the support tickets of an online shop.\n"
    f"The queues are {', '.join(QUEUES)}.\n"
    "Read the whole ticket, and go by what the customer needs, not by the tone.\n"
    "Answer with the name of one queue and nothing else."
)
_COMMON = (
    "the I to my a and it is of you for not on was have that with this but can please when no "
    "order still after again why been since card help get how days week café señor über 🙁 can't"
)
_PRODUCT = re.compile(r"[A-Z][a-z]+-\d+")
_FENCED = re.compile(r"^(`{3,})\n(.*?)\n\1$", re.DOTALL | re.MULTILINE)
_COMPLAINT = re.compile(rf"about ({_PRODUCT.pattern}) belongs")
_MOST_LINES = 60


def _made_up_words(count, rng):
    syllables = [start + end for start in "bcdfghklmnprstvz" for end in ("a", "en", "i", "or", "u")]
    return ["".join(rng.choices(syllables, k=rng.randint(2, 4))) for _ in range(count)]


def _zipf(items):
    weights = list(accumulate(1 / rank for rank in range(1, len(items) + 1)))
    return lambda rng, count: rng.choices(items, cum_weights=weights, k=count)


_rng = random.Random(0)
_words = _zipf(_COMMON.split() + _made_up_words(20_000, _rng))
_PRODUCTS = [f"{word.title()}-{_rng.randint(2, 900)}" for word in _made_up_words(400, _rng)]
_products = _zipf(_PRODUCTS)


def _hash(text):
    return zlib.crc32(text.encode())


def queue_of(product):
    return QUEUES[_hash(product) % len(QUEUES)]


def prose(rng, sentences):
    written = []
    for _ in range(sentences):
        words = _words(rng, rng.randint(4, 16))
        words[rng.randrange(len(words))] += rng.choice(["", "", ",", f" #{rng.randrange(10**5)}"])
        written.append(" ".join(words).capitalize() + rng.choice([". ", ". ", "? ", "! ", ".\n"]))
    return "".join(written).strip()


@cache
def tickets(count, seed=0):
    """Of 2 to 20 sentences, most of them short."""
    rng = random.Random(seed)
    return [
        {
            "text": f'{prose(rng, 1)} It is my "{product}". '
            + prose(rng, min(18, int(rng.expovariate(0.4)))),
            "expected": queue_of(product),
        }
        for product in _products(rng, count)
    ]


def route(prompt, text):
    product = _PRODUCT.findall(text)[-1]
    is_known = _hash(product) % 3 == 0 or product in prompt
    return queue_of(product) if is_known else QUEUES[_hash(text) % len(QUEUES)]


def feedback(row, output):
    if output == row["expected"]:
        return "Correct."
    return f"A ticket about {_PRODUCT.search(row['text'])[0]} belongs in {row['expected']}."


def revised(text, evidence):
    """With up to three more rules. The oldest make room, so the text stays of a usual length."""
    wanted = [each for each in dict.fromkeys(_COMPLAINT.findall(evidence)) if each not in text]
    products = wanted[:3] or [random.Random(evidence).choice(_PRODUCTS)]
    lines = [
        *text.splitlines(),
        *(f"Send {each} tickets to {queue_of(each)}." for each in products),
    ]
    del lines[4 : 4 + max(0, len(lines) - _MOST_LINES)]
    return "\n".join(lines)


def reflect(prompt):
    found = _FENCED.search(prompt)
    return f"```\n{revised(found[2] if found else INSTRUCTION, prompt)}\n```"


def chat(contents):
    """Either model, on the contents of a chat's messages."""
    *earlier, last = contents
    return route("\n".join(earlier), last) if earlier else reflect(last)
