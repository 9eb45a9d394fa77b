"""Describes a finished run: the printed summary, the audit of the winner and the HTML report."""
