"""Scores, metrics and gates."""
