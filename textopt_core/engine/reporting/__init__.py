"""Sends events to reporters, shows progress and writes the log."""
