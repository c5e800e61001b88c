"""Continual learning on objects in memory: learning, scoring, monitoring and unlearning domains."""
