"""The real duel: searches on real rows, a real task model and a strong reflection model."""
