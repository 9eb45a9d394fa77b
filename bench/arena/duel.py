"""The default search against tuned `gepa`, on simulated tasks with a weak reflection model.

    python bench/arena/duel.py TEXTS.csv [--seeds 10] [--first-seed 0] [--families head,noisy]

The column `text` of TEXTS.csv supplies English sentences. Both sides get the same worlds and the
same stand-in reflection model. Scores are true expected accuracy on unseen rows. This finds bugs
and sets a floor; it does not rank searches on real models.
"""

import argparse
import csv
import re
from statistics import fmean

import gepa
from worlds import FAMILIES, ProseWorld

import textopt_core as textopt

# The three strongest of twelve settings: the minibatch's size, and the validation rows used.
# Each family is measured against whichever suits it best.
TUNED = [(16, None), (8, 50), (8, 30)]


def textopt_default(world):
    async def run(candidate, row):
        return world.rollout(candidate, row)

    async def score(row, output):
        return textopt.Score(output[1], feedback=output[2])

    async def reflect(prompt):
        return world.reflect(prompt)

    return textopt.optimize(
        seed_candidate=world.seed_candidate,
        adapter=textopt.FunctionAdapter(run=run, score=score),
        training_set=world.train,
        validation_set=world.validation,
        reflect=reflect,
        max_metric_calls=world.spec.budget,
        seed=world.seed,
        run_dir=None,
        progress=False,
    ).best_candidate


class GepaAdapter:
    propose_new_texts = None

    def __init__(self, world):
        self.world = world

    def evaluate(self, batch, candidate, capture_traces=False):
        results = [self.world.rollout(candidate, row) for row in batch]
        return gepa.EvaluationBatch(*map(list, zip(*results, strict=True)))

    def make_reflective_dataset(self, candidate, batch, components):
        return {name: [{"Feedback": note} for note in batch.trajectories] for name in components}

    def log(self, message):
        """Doubles as a silent logger."""


def gepa_tuned(world, minibatch_size, validation_rows):
    adapter = GepaAdapter(world)
    return gepa.optimize(
        world.seed_candidate,
        world.train,
        world.validation[:validation_rows],
        adapter=adapter,
        reflection_lm=world.reflect,
        stop_callbacks=lambda state: world.rollouts >= world.spec.budget,
        use_merge=len(world.seed_candidate) > 1,
        seed=world.seed,
        logger=adapter,
        track_best_outputs=False,
        candidate_selection_strategy="current_best",
        reflection_minibatch_size=minibatch_size,
    ).best_candidate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--families", default=",".join(FAMILIES))
    args = parser.parse_args()
    with open(args.texts, encoding="utf-8", newline="") as file:
        sentences = [
            " ".join(re.findall("[a-z]+", r["text"].lower())) for r in csv.DictReader(file)
        ]

    def mean_score(family, entrant, *settings):
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        worlds = (ProseWorld(FAMILIES[family], seed, sentences) for seed in seeds)
        return fmean(world.true_score(entrant(world, *settings)) for world in worlds)

    print("| Family | Seed | Tuned gepa | textopt |\n|---|---|---|---|")
    for family in args.families.split(","):
        scores = (
            mean_score(family, lambda world: world.seed_candidate),
            max(mean_score(family, gepa_tuned, *settings) for settings in TUNED),
            mean_score(family, textopt_default),
        )
        print(f"| `{family}` | {' | '.join(f'{score:.3f}' for score in scores)} |", flush=True)


if __name__ == "__main__":
    main()
