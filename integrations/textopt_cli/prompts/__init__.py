"""Reads the messages of a prompt file, and writes new texts back in their places."""
