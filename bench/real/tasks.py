"""The tasks: their rows, their seeds, the steps that run them and their metrics."""

import csv
import json
import random
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

TRAINING_ROWS, VALIDATION_ROWS, TEST_POOL = 300, 60, 300
# With six rare classes of twelve, this gives each of them three validation rows.
IMBALANCED_VALIDATION_ROWS = 108


@dataclass(frozen=True)
class Stage:
    """One model call of a task.

    `turns(value)` gives the user's messages for the stage's input.
    `choices(value)` gives the allowed answers, if there is a list of them.
    `passes_on(value, answer)` gives the next stage's input, or the task's output.
    """

    name: str
    seed: str
    choices: Callable = lambda value: ()
    turns: Callable = lambda value: [value]
    passes_on: Callable = lambda value, answer: answer
    max_tokens: int = 80


def exact(row, output):
    is_right = output == row["label"]
    return float(is_right), "Right." if is_right else f"Wrong. The label is {row['label']}."


@dataclass
class Task:
    """`metric(row, output)` gives a score and feedback. A row's "label" is its reference answer.

    `as_demo(row)` gives the last stage's input for a labelled row. `untested` holds the lines of
    the seed that no row depends on. The classes in `rare` are drawn less often than the others.
    """

    stages: list[Stage]
    rows: list[dict]
    test_pool: list[dict]
    metric: Callable = exact
    as_demo: Callable = lambda row: row["text"]
    untested: list[str] = field(default_factory=list)
    rare: tuple[str, ...] = ()

    @property
    def seed_texts(self):
        return {stage.name: stage.seed for stage in self.stages}

    def split(self, seed, test_rows):
        """Training, validation and test rows. Consecutive seeds get different test rows."""
        if self.rare:
            return self._imbalanced_split(seed, test_rows)
        pool = random.Random(0).sample(self.test_pool, TEST_POOL)
        held_out = {row["text"] for row in pool}
        rows = {row["text"]: row for row in self.rows if row["text"] not in held_out}
        rows = random.Random(seed).sample(list(rows.values()), TRAINING_ROWS + VALIDATION_ROWS)
        test = [pool[(seed * test_rows + n) % TEST_POOL] for n in range(test_rows)]
        return rows[:TRAINING_ROWS], rows[TRAINING_ROWS:], test

    def _imbalanced_split(self, seed, test_rows):
        """Each split has the same shares, in which a rare class has a fifth of another's rows."""
        rng, by_class = random.Random(seed), defaultdict(list)
        rows = list({row["text"]: row for row in self.rows + self.test_pool}.values())
        for row in rng.sample(rows, len(rows)):
            by_class[row["label"]].append(row)
        weights = {label: 1 if label in self.rare else 5 for label in sorted(by_class)}

        def draw(size):
            counts = {
                k: max(1, round(size * w / sum(weights.values()))) for k, w in weights.items()
            }
            drawn = [by_class[label].pop() for label, count in counts.items() for _ in range(count)]
            return rng.sample(drawn, len(drawn))

        return draw(TRAINING_ROWS), draw(IMBALANCED_VALIDATION_ROWS), draw(test_rows)


def read(path):
    with open(path, encoding="utf-8", newline="") as file:
        return [
            {"text": row["text"].strip(), "label": row["label"]} for row in csv.DictReader(file)
        ]


def banking(data, names):
    """Banking77's training and test rows of the intents in `names`, relabelled by it."""
    return [
        [row | {"label": names[row["label"]]} for row in rows if row["label"] in names]
        for rows in (read(data / f"banking77-{part}.csv") for part in ("train", "test"))
    ]


def intents(names, data):
    labels = names.split()
    seed = (
        "Classify the bank customer's message. Reply with exactly one of these labels and nothing "
        f"else:\n{', '.join(labels)}"
    )
    stage = Stage("system", seed, lambda value: labels)
    return Task([stage], *banking(data, {label: label for label in labels}))


TRANSFERS = """card_arrival get_physical_card order_physical_card getting_spare_card
    pending_transfer transfer_timing balance_not_updated_after_bank_transfer failed_transfer
    declined_transfer beneficiary_not_allowed cancel_transfer receiving_money"""
PAYMENTS = """card_payment_not_recognised extra_charge_on_statement pending_card_payment
    declined_card_payment reverted_card_payment? Refund_not_showing_up request_refund
    transaction_charged_twice direct_debit_payment_not_recognised compromised_card
    cash_withdrawal_not_recognised wrong_amount_of_cash_received"""


def slots(data):
    """Snips bookings as JSON, scored by the F1 of the fields."""
    seed = (
        "Extract the details of the restaurant booking. Reply with one line of JSON and nothing "
        "else. Possible keys: city, country, cuisine, facility, party_size_description, "
        "party_size_number, poi, restaurant_name, restaurant_type, served_dish, sort, "
        "spatial_relation, state, timeRange. Use only the two to five keys that the message "
        "states, and never invent a value."
    )
    rows = read(data / "snips-restaurants.csv")
    return Task([Stage("system", seed)], rows, rows, field_f1)


def field_f1(row, output):
    try:
        given = json.loads(output[output.index("{") : output.rindex("}") + 1])
    except ValueError:
        given = {}
    given, right = (
        {(key, str(value).casefold()) for key, value in each.items() if value}
        for each in (given, json.loads(row["label"]))
    )
    score = 2 * len(given & right) / (len(given) + len(right))
    return score, "Right." if score == 1 else f"Wrong. The label is {row['label']}."


DESKS = {
    "K": "lost_or_stolen_card card_swallowed card_not_working card_about_to_expire",
    "M": "exchange_rate exchange_charge transfer_fee_charged cash_withdrawal_charge",
    "R": "compromised_card lost_or_stolen_phone passcode_forgotten pin_blocked",
    "W": "top_up_failed pending_top_up failed_transfer cancel_transfer",
}
URGENT = {"lost_or_stolen_card", "compromised_card", "lost_or_stolen_phone", "cancel_transfer"}
VAGUE = {"issue", "problem", "inquiry", "request", "help", "support", "question", "customer"}


def subjects(data):
    """Subject lines under house rules. There are no reference answers, only feedback."""
    seed = "Write a short subject line for this bank customer's message. Reply with the line only."
    kinds = {intent: intent for each in DESKS.values() for intent in each.split()}
    rows, test = (
        [{"text": row["text"], "intent": row["label"]} for row in part]
        for part in banking(data, kinds)
    )
    return Task([Stage("system", seed, max_tokens=16)], rows, test, house_rules)


def house_rules(row, output):
    """Half of the score is for the desk's letter, a quarter for urgency, a quarter for style."""
    desk = next(letter for letter, each in DESKS.items() if row["intent"] in each.split())
    words = re.findall(r"[\w'-]+", output.removeprefix(f"{desk}:"))
    is_urgent = row["intent"] in URGENT
    urgency = 'is urgent, so it must end with "!"' if is_urgent else 'is not urgent, so no "!"'
    style = [
        *["It must have two to five words."] * (not 2 <= len(words) <= 5),
        *(f'The word "{word}" is banned.' for word in words if word.lower() in VAGUE),
    ]
    broken = {
        f'It goes to desk {desk}, so it must start with "{desk}: ".': 0.5
        * (not output.startswith(f"{desk}: ")),
        f"This one {urgency}.": 0.25 * (output.endswith("!") != is_urgent),
        " ".join(style): 0.25 * bool(style),
    }
    feedback = " ".join(text for text, penalty in broken.items() if penalty)
    return 1 - sum(broken.values()), feedback or "Right."


PROBLEMS = {
    "pending_card_payment": "pending card",
    "declined_card_payment": "declined card",
    "card_payment_fee_charged": "fee card",
    "card_payment_not_recognised": "unknown card",
    "pending_cash_withdrawal": "pending cash",
    "declined_cash_withdrawal": "declined cash",
    "cash_withdrawal_charge": "fee cash",
    "cash_withdrawal_not_recognised": "unknown cash",
    "pending_transfer": "pending transfer",
    "declined_transfer": "declined transfer",
    "transfer_fee_charged": "fee transfer",
    "pending_top_up": "pending topup",
    "top_up_failed": "declined topup",
    "top_up_by_card_charge": "fee topup",
}
NEWEST = "\n\nNewest message: "


def threads(data):
    """Two steps in a row, on threads of about 250 words that end in the message to classify.

    There are only three different histories, and each is sent as a message of its own. So a server
    with a prompt cache reads each once, which makes this task affordable on a CPU.
    """
    rng, labels = random.Random(0), list(PROBLEMS.values())
    others = [r["text"] for r in read(data / "banking77-train.csv") if r["label"] not in PROBLEMS]
    histories = [
        "\n".join(
            ["Earlier messages:", *(f"> {' '.join(t.split())}" for t in rng.sample(others, 20))]
        )
        for _ in range(3)
    ]
    rows, test = (
        [row | {"text": rng.choice(histories) + NEWEST + row["text"]} for row in part]
        for part in banking(data, PROBLEMS)
    )

    def ticket(text, product):
        return f"Product: {product}\nMessage: {text.partition(NEWEST)[2]}"

    def labels_for(value):
        return [label for label in labels if value.startswith(f"Product: {label.split()[1]}\n")]

    products = list(dict.fromkeys(label.split()[1] for label in labels))
    product = Stage(
        "product",
        "Name the product that this bank customer's thread is about. Reply with exactly one of "
        f"these words and nothing else: {', '.join(products)}",
        lambda value: products,
        lambda value: value.split("\n\n", 1),
        ticket,
    )
    problem = Stage(
        "problem",
        "Label the bank customer's problem with the given product. Reply with exactly one of these "
        f"labels and nothing else: {', '.join(labels)}",
        labels_for,
    )
    return Task(
        [product, problem],
        rows,
        test,
        as_demo=lambda row: ticket(row["text"], row["label"].split()[1]),
    )


QUEUES = {
    "verify_my_identity": "howto",
    "why_verify_identity": "why",
    "unable_to_verify_identity": "stuck",
    "verify_source_of_funds": "source",
    "verify_top_up": "code",
    "pin_blocked": "blocked",
    "change_pin": "change",
    "passcode_forgotten": "password",
    "lost_or_stolen_phone": "phone",
    "edit_personal_details": "details",
    "terminate_account": "close",
    "age_limit": "age",
}


def handbook(data):
    """A long seed that is already good, with ten rules that no row tests."""
    seed = Path(__file__).with_name("handbook.txt").read_text().strip()
    rules = re.findall(r"^- (.*)", seed.partition("# Rules of the bank")[2], re.MULTILINE)
    stage = Stage("system", seed, lambda value: list(QUEUES.values()))
    return Task([stage], *banking(data, QUEUES), untested=rules)


def from_folder(folder):
    """A classification task from prompt.txt, and train.csv and test.csv with text and label."""
    rows, test = (read(folder / f"{part}.csv") for part in ("train", "test"))
    labels = sorted({row["label"] for row in rows})
    seed = (folder / "prompt.txt").read_text(encoding="utf-8").strip()
    return Task([Stage("system", seed, lambda value: labels)], rows, test)


TASKS = {
    "transfers": partial(intents, TRANSFERS),
    "payments": partial(intents, PAYMENTS),
    "slots": slots,
    "subjects": subjects,
    "threads": threads,
    "handbook": handbook,
}


def load(name, data, imbalanced=False, seed_file=None):
    """With `imbalanced`, every second class is rare. `seed_file` replaces the last stage's seed."""
    task = TASKS[name](data) if name in TASKS else from_folder(Path(name))
    if imbalanced:
        task.rare = tuple(sorted({row["label"] for row in task.rows})[1::2])
    if seed_file:
        task.stages[-1] = replace(task.stages[-1], seed=seed_file.read_text("utf-8").strip())
    return task
