"""One search from start to finish: planning, the first rollouts, the optimizer, the test and the result."""
