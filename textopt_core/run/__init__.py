"""One search from start to finish: its plan, its first rollouts, the test and the result."""
