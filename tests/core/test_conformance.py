import textopt_core as textopt
from textopt_core.testing import OptimizerConformance


class TestRacing(OptimizerConformance):
    def make_optimizer(self):
        return textopt.RacingOptimizer()


class TestRacingWithoutDemos(TestRacing):
    def run(self, task=None, **changes):
        return super().run(task, demo_components=[], frozen=["demos"], **changes)


class TestRacingWithoutReflection(TestRacing):
    def run(self, task=None, **changes):
        return super().run(task, **changes | {"reflect": None})


class TestGepa(OptimizerConformance):
    def make_optimizer(self):
        return textopt.GepaOptimizer()


class TestBootstrapSearch(OptimizerConformance):
    def make_optimizer(self):
        return textopt.BootstrapSearchOptimizer()


class TestSimba(OptimizerConformance):
    def make_optimizer(self):
        return textopt.SimbaOptimizer()


class TestOpro(OptimizerConformance):
    def make_optimizer(self):
        return textopt.OproOptimizer()


class TestOproOnASubset(OptimizerConformance):
    def make_optimizer(self):
        return textopt.OproOptimizer(scoring_set_size=8)


class TestMipro(OptimizerConformance):
    def make_optimizer(self):
        return textopt.MiproOptimizer()


class TestRandomSearch(OptimizerConformance):
    def make_optimizer(self):
        return textopt.RandomSearchOptimizer()


class TestWideGepa(OptimizerConformance):
    def make_optimizer(self):
        return textopt.GepaOptimizer(
            proposals_per_iteration=3,
            proposal_selection=2,
            reflection_strategies=textopt.diverse_reflection_strategies(),
            candidate_selector="top_k_pareto",
            component_selector="all",
            val_evaluation_policy="subsampled",
            propose_demos=True,
            track_best_outputs=True,
        )


class TestVarianceAwareGepa(OptimizerConformance):
    def make_optimizer(self):
        return textopt.GepaOptimizer(
            minibatch_size=9, acceptance="paired_permutation", val_evaluation_policy="lower_bound"
        )


def first_half(rows, rng):
    return rows[: len(rows) // 2]


class TestGepaWithItsOwnPolicy(OptimizerConformance):
    def make_optimizer(self):
        policy = textopt.ValidationPolicy(sample=first_half, merit=sum)
        return textopt.GepaOptimizer(val_evaluation_policy=policy)


class HillClimb(textopt.Optimizer):
    """A user's own optimizer, with no plumbing at all."""

    def least_budget(self, outline):
        return 2 * outline.validation_rows + 8

    async def search(self, search):
        while True:
            outcomes = await search.evaluate(search.best, search.rng.sample(search.training, 8))
            [child] = await search.propose(textopt.Revision(search.best, "system", outcomes))
            if child:
                await search.validate(child)


class TestUsersOwn(OptimizerConformance):
    def make_optimizer(self):
        return HillClimb()
