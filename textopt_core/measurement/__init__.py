"""Data splits, aggregate scores and statistics. Nothing here depends on the engine."""
