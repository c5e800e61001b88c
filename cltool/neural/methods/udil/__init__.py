"""UDIL (Shi and Wang, NeurIPS 2023). docs/methods.md states its losses in full."""
