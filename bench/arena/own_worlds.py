"""More simulated families, each built to take away something that the racing search leans on.

python own_worlds.py [--seeds 20] [--first-seed 0]
"""

from __future__ import annotations

import argparse
import codecs
import random
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from duel import Entrant, duel, parse_with_seeds, textopt_default
from worlds import BLOCK, Row, Spec, World, _fires, parse_rules

ASIDE = re.compile(r"- keep a (calm|rushed) tone, manner \d+")
SECRET = re.compile(r"<<(.*?)>>")


@dataclass(frozen=True)
class OwnSpec(Spec):
    graded: bool = False  # noisy scores from about -50 to 10, so that no two runs tie
    opaque: bool = False  # a rule has no word in common with any row, output or feedback
    asides: float = 0.0  # chance that a rewrite adds a line that helps or harms all rows a little
    paragraph: bool = False  # the text is one paragraph, so edits cannot be told apart
    shaky: float = 0.0  # reliability lost on a row that no rule covers, so failures come and go
    eager: bool = False  # every component is read, so the steps do not show which one failed


FAMILIES = {
    "graded": OwnSpec(graded=True),
    "opaque": OwnSpec(opaque=True),
    "diffuse": OwnSpec(asides=0.4, obedience=0.9),
    "paragraph": OwnSpec(paragraph=True),
    "blameless": OwnSpec(eager=True, components=("route", "reply"), topics=16, known=0.5),
    "shaky": OwnSpec(shaky=0.3, known=1.0, exceptions=0.0, sampled=True, topics=12),
    "tiny": OwnSpec(topics=6, train=12, validation=10, budget=300),
}


def _scramble(text: str) -> str:
    return codecs.encode(text, "rot13")


def _lines(text: str) -> str:
    return text.replace("; - ", "\n- ")


class OwnWorld(World):
    spec: OwnSpec

    def __init__(self, spec: OwnSpec, seed: int) -> None:
        super().__init__(spec, seed)
        self._features = {row["id"]: row for row in self.train + self.validation}
        if spec.opaque:
            self.train, self.validation = (
                [{"id": row["id"]} for row in rows] for rows in (self.train, self.validation)
            )

    def rollout(self, candidate: dict[str, str], row: Row) -> tuple[str, float, str]:
        texts = dict(candidate) if self.spec.eager else candidate
        output, score, feedback = super().rollout(texts, self._features[row["id"]])
        if self.spec.graded:
            score = 40 * score - 40 + self._noise.gauss(0, 5)
        if self.spec.opaque:
            output, feedback = _scramble(output), f"<<{_scramble(feedback)}>>"
        return output, score, feedback

    def reflect(self, prompt: str) -> str:
        reply = super().reflect(SECRET.sub(lambda found: _scramble(found[1]), _lines(prompt)))
        if self.spec.asides and (block := BLOCK.search(prompt)):
            rng = random.Random(zlib.crc32(prompt.encode()))
            asides = [found[0] for found in ASIDE.finditer(block[2]) if rng.random() > 0.1]
            if rng.random() < self.spec.asides:
                tone = rng.choice(["calm", "rushed", "rushed"])
                asides.append(f"- keep a {tone} tone, manner {rng.randrange(1000, 9999)}")
            reply = "\n".join([reply.removesuffix("\n```"), *asides, "```"])
        return reply.replace("\n- ", "; - ") if self.spec.paragraph else reply

    def _intent(self, component: str, text: str, row: Row) -> tuple[str, float]:
        intended, reliability = super()._intent(component, _lines(text), row)
        tones = ASIDE.findall(text) if self.spec.asides else []
        shift = 0.02 * tones.count("calm") - 0.06 * tones.count("rushed")
        if self.spec.shaky and not any(_fires(rule, row) for rule in parse_rules(text)):
            shift -= self.spec.shaky
        return intended, max(0.0, min(1.0, reliability + shift))


def main(seeds: Sequence[int], entrant: Entrant = textopt_default) -> dict[str, float]:
    return duel(dict(FAMILIES), seeds, entrant, OwnWorld)


if __name__ == "__main__":
    _, seeds = parse_with_seeds(argparse.ArgumentParser(description=__doc__))
    main(seeds)
