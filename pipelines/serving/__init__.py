"""What serving loads: the unbiased model as ONNX, and the latest features by key."""
