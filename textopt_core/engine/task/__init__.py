"""The user's options and rows, checked and fingerprinted."""
