"""A model as one ONNX graph, from clean values to predictions, and the function that makes those values."""
