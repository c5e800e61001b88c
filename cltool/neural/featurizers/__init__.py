"""Featurizers: what lies between raw inputs and the network, and never learns."""
