"""The learner for tables that keeps no rows. docs/blend.md says how it works."""
