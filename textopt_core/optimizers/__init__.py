"""The search algorithms. Budgets, retries, caching and resuming are left to the engine."""
