"""The kinds of field. Each is one module here, which defines `KIND`.

The module's name is the kind's key under `fields` in the config, and its name in stored models.
"""

import pkgutil
from importlib import import_module

from dib_serving.kinds.base import Kind

NAMES = (module.name for module in pkgutil.iter_modules(__path__) if module.name != "base")
FOUND: dict[str, Kind] = {name: import_module(f"{__name__}.{name}").KIND for name in NAMES}
KINDS = dict(sorted(FOUND.items(), key=lambda pair: pair[1].order))
