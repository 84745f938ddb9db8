"""Tensors in, tensors out: embeddings, backbones, methods and the training loop. No Spark."""
