"""Encoders: each maps preprocessed samples to `width` features."""
