"""PySpark's worker daemon for a local master, importing the installed PySpark.

Spark puts zipped copies first on the path. Those have no bytecode cache, so each worker would
compile PySpark anew, and each task would list the archives again.
"""

import runpy
import sys

if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    runpy.run_module("pyspark.daemon", run_name="__main__", alter_sys=True)
