"""Builds the reflection model's prompts and reads its replies."""
