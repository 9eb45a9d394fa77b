"""The candidates of a search, and the interface that optimizers use."""
