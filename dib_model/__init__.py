"""The click model in PyTorch: embeddings, backbones, methods and the training loop.

Tensors go in and tensors come out. Nothing here imports Spark.
"""
