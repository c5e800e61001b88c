"""A model as one ONNX graph, from raw columns to answers."""
