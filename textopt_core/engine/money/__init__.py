"""Prices, and the enforcement of the caps on calls, dollars and time."""
