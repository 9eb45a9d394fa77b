"""Sends events to reporters and shows progress."""
