"""Encoders and classifiers that come with weights: from timm, the hub or a plugin."""
