"""The YAML config: its schema, and how it is read."""

from pipelines.config.loading import load_config
from pipelines.config.schema import Config

__all__ = ["Config", "load_config"]
