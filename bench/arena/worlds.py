"""Simulated prompt-optimization tasks that any optimizer can be run against.

A world has rows, a task model, a metric and a stand-in reflection model, all plain
functions on plain data. It is built to have the faults of real systems: scores are
pass/fail, every edit to a prompt flips some unrelated rows, long prompts are followed
less well, and the reflection model over-fits, over-generalises and forgets.

The stand-in reads only its prompt. It revises the first instruction text it finds there,
from the feedback lines it finds there, and answers with the whole new text in a fence.
Shown several texts and no feedback, it combines them.
"""

from __future__ import annotations

import random
import re
import zlib
from dataclasses import dataclass
from functools import lru_cache

Row = dict[str, str]
Rule = tuple[tuple[tuple[str, str], ...], str]

ATTRIBUTES = {"tier": 3, "channel": 4, "region": 5}
LABELS = [f"L{n}" for n in range(8)]
BLOCK = re.compile(r"Rules for (\w+):((?:\s*\n\s*- [^\n]*)*)")
RULE = re.compile(r"- (?:if|when|given) ([\w= ]+?) then (\w+)")
RECORD = re.compile(r"case ([\w= ]+?) / (\w+) got (\w+) want (\w+)")


@dataclass(frozen=True)
class Spec:
    """The dials of a world."""

    components: tuple[str, ...] = ("instruction",)
    topics: int = 30
    skew: float = 0.8  # Zipf exponent of topic frequency
    known: float = 0.35  # share of topics the task model gets right untold
    exceptions: float = 0.2  # share of topics with a second, conditional label
    obedience: float = 0.96  # chance that a matching rule is followed
    bloat: float = 0.002  # obedience lost per line of prompt
    sampled: bool = False  # the same prompt and row can give different answers
    judge_error: float = 0.0  # chance that the metric flips its verdict
    edits: int = 3  # most rules written in one reflection
    attention: int = 12  # most records one reflection takes in
    narrow: float = 0.25  # chance that a rule fits only the row it came from
    wrong: float = 0.15  # chance that a rule blames the wrong feature
    forget: float = 0.02  # chance that a rewrite loses a given rule
    rewords: bool = False  # a rewrite changes the wording and order of every line
    train: int = 150
    validation: int = 100
    budget: int = 3000


FAMILIES = {
    "head": Spec(topics=10, train=60, validation=50, budget=800),
    "longtail": Spec(topics=70, train=300, validation=150, budget=5000),
    "noisy": Spec(sampled=True, judge_error=0.1, obedience=0.9),
    "pipeline": Spec(components=("route", "reply"), topics=16, known=0.5),
    "treacherous": Spec(wrong=0.45, forget=0.08),
    "rewriter": Spec(rewords=True, forget=0.05, edits=5),
    "flat": Spec(known=1.0, exceptions=0.0, obedience=0.8, sampled=True, budget=1500),
}


@lru_cache(maxsize=4096)
def parse_rules(text: str) -> tuple[Rule, ...]:
    return tuple((_pairs(when), label) for when, label in RULE.findall(text) if "=" in when)


@lru_cache(maxsize=65536)
def _rules_for_topic(text: str, topic: str) -> tuple[Rule, ...]:
    return tuple(r for r in parse_rules(text) if r[0][0][0] != "topic" or r[0][0][1] == topic)


def _pairs(text: str) -> tuple[tuple[str, str], ...]:
    return tuple((p.split("=")[0], p.split("=")[1]) for p in text.split() if "=" in p)


def _fires(rule: Rule, row: Row) -> bool:
    return all(row.get(name) == value for name, value in rule[0])


def _describe(row: Row) -> str:
    return " ".join(f"{name}={row[name]}" for name in ("topic", *ATTRIBUTES))


class World:
    """One task. `rollouts` and `reflections` count what an optimizer really spent."""

    def __init__(self, spec: Spec, seed: int) -> None:
        self.spec, self.seed = spec, seed
        self.rollouts = self.reflections = 0
        self._noise = random.Random(f"noise{seed}")
        rng = random.Random(f"world{seed}")
        topics = [f"t{n}" for n in range(spec.topics)]
        keys = [(component, topic) for component in spec.components for topic in topics]
        self._label = {key: rng.choice(LABELS) for key in keys}
        self._known = {key for key in keys if rng.random() < spec.known}
        self._exception = {
            key: (f"tier{rng.randrange(3)}", rng.choice(LABELS))
            for key in keys
            if rng.random() < spec.exceptions
        }
        weights = [(rank + 1) ** -spec.skew for rank in range(spec.topics)]

        def rows(split: str, count: int) -> list[Row]:
            return [
                {"id": f"{split}{n}", "topic": rng.choices(topics, weights)[0]}
                | {name: f"{name}{rng.randrange(size)}" for name, size in ATTRIBUTES.items()}
                for n in range(count)
            ]

        self.train = rows("train", spec.train)
        self.validation = rows("val", spec.validation)
        self._population = rows("unseen", 600)
        self.seed_candidate = {name: f"Rules for {name}:" for name in spec.components}

    def rollout(self, candidate: dict[str, str], row: Row) -> tuple[str, float, str]:
        """Run and score one row: (output, score, feedback). Later stages need earlier ones."""
        self.rollouts += 1
        answers, notes, right = [], [], True
        for component in self.spec.components:
            text = candidate[component]
            intended, reliability = self._intent(component, text, row)
            key = f"{self.seed}{component}{text}{row['id']}"
            luck = self._noise.random() if self.spec.sampled else random.Random(key).random()
            got, want = intended if luck < reliability else "unsure", self._want(component, row)
            answers.append(got)
            notes.append(f"case {_describe(row)} / {component} got {got} want {want}")
            if got != want:
                right = False
                break
        if self._noise.random() < self.spec.judge_error:
            right = not right
        return " ".join(answers), float(right), "; ".join(notes)

    def true_score(self, candidate: dict[str, str]) -> float:
        """Expected accuracy on unseen rows. For reporting only: no search may call it."""
        total = 0.0
        for row in self._population:
            chance = 1.0
            for component in self.spec.components:
                intended, reliability = self._intent(component, candidate[component], row)
                chance *= reliability * (intended == self._want(component, row))
            total += chance
        return total / len(self._population)

    def reflect(self, prompt: str) -> str:
        """The stand-in reflection model. The same prompt always gets the same reply."""
        self.reflections += 1
        rng = random.Random(zlib.crc32(f"{self.seed}{prompt}".encode()))
        blocks = BLOCK.findall(prompt)
        if not blocks:
            return "I could not find an instruction to revise."
        component, body = blocks[0]
        records = [
            (dict(_pairs(row)), got, want)
            for row, name, got, want in dict.fromkeys(RECORD.findall(prompt))
            if name == component
        ]
        if not records:
            body = "".join(text for name, text in blocks if name == component)
        rules = [r for r in dict.fromkeys(parse_rules(body)) if rng.random() >= self.spec.forget]
        records = rng.sample(records, min(len(records), self.spec.attention))
        failures = [record for record in records if record[1] != record[2]]
        for row, got, want in failures[: self.spec.edits]:
            blamed = [r for r in rules if _fires(r, row) and r[1] == got and r[0][0][0] != "topic"]
            if blamed and rng.random() < 0.5:
                rules.remove(blamed[0])
            elif (rule := self._write_rule(row, want, rules, records, rng)) not in rules:
                rules.append(rule)
        word = "if"
        if self.spec.rewords:
            word = rng.choice(["if", "when", "given"])
            rng.shuffle(rules)
        lines = [f"- {word} {' '.join(map('='.join, when))} then {label}" for when, label in rules]
        return (
            "Here is the revision.\n```\n"
            + "\n".join([f"Rules for {component}:", *lines])
            + "\n```"
        )

    def _write_rule(
        self,
        row: Row,
        want: str,
        rules: list[Rule],
        records: list[tuple[Row, str, str]],
        rng: random.Random,
    ) -> Rule:
        """A rule that fixes `row`. One that other records contradict is usually rethought."""
        for _ in range(3):
            draw = rng.random()
            if draw < self.spec.wrong:
                names = [rng.choice(list(ATTRIBUTES))]
            elif draw < self.spec.wrong + self.spec.narrow:
                names = ["topic", *ATTRIBUTES]
            elif any(when == (("topic", row["topic"]),) for when, _ in rules):
                names = ["topic", rng.choice(["tier", "tier", "channel"])]
            else:
                names = ["topic"]
            rule = (tuple((name, row[name]) for name in names), want)
            clash = any(_fires(rule, other) and label != want for other, _, label in records)
            if not clash or rng.random() < 0.5:
                break
        return rule

    def _want(self, component: str, row: Row) -> str:
        tier, label = self._exception.get((component, row["topic"]), ("", ""))
        return label if row["tier"] == tier else self._label[component, row["topic"]]

    def _intent(self, component: str, text: str, row: Row) -> tuple[str, float]:
        """What the task model means to answer, and the chance that it does."""
        reliability = max(0.3, self.spec.obedience - self.spec.bloat * text.count("\n"))
        matching = [rule for rule in _rules_for_topic(text, row["topic"]) if _fires(rule, row)]
        if matching:
            return max(reversed(matching), key=lambda rule: len(rule[0]))[1], reliability
        key = (component, row["topic"])
        return (self._label[key] if key in self._known else "unsure"), reliability


class ProseWorld(World):
    """The same task, with English `sentences` in its rows and rules that the task model ignores."""

    def __init__(self, spec: Spec, seed: int, sentences: list[str]) -> None:
        super().__init__(spec, seed)
        self._sentences, rng = sentences, random.Random(seed)
        for row in self.train + self.validation:
            row["body"] = ". ".join(rng.sample(sentences, 5))

    def reflect(self, prompt: str) -> str:
        def with_clause(rule: re.Match[str]) -> str:
            sentence = random.Random(rule[1] + rule[2]).choice(self._sentences)
            return f"{rule[0]}, as in: {' '.join(sentence.split()[:10])}"

        return RULE.sub(with_clause, super().reflect(prompt))
