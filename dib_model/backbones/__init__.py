"""Backbones turn embeddings into logits. Each module here names one, as `BACKBONE`."""
