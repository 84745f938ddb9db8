"""Pack this environment, with dib installed in it, for `spark-submit --archives`.

Spark unpacks an archive and runs nothing in it, so it must work wherever it lands.
"""

import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import typer

from pipelines.runtime.console import activity, say
from pipelines.runtime.errors import DibError
from pipelines.runtime.jars import PACKED, avro_package, delta_package, package_jars, s3_package
from pipelines.runtime.spark_versions import shipped_version

HERE, PREFIX = Path(__file__).resolve().parent, Path(sys.prefix)
CHECKOUT = HERE.parents[1]
SITE = Path(sysconfig.get_path("purelib")).relative_to(PREFIX)
TAKEN = ("bin/python*", "bin/torch_shm_manager", "lib", "share/zoneinfo")
# The cluster has Java and Spark, nothing is compiled there, and the checkout is not there.
LEFT_OUT = (
    *("lib/jvm", f"{SITE}/pyspark/jars"),
    *("lib/gcc", "lib/*.a", f"{SITE}/torch/include"),
    *(f"{SITE}/_editable_impl_dib.pth", f"{SITE}/dib-*.dist-info"),
)


def pack(
    out: Annotated[Path, typer.Option(dir_okay=False)] = Path("dist/dib-env.tar.gz"),
    s3: Annotated[bool, typer.Option("--s3", help="Add S3's jars, 690 MB.")] = False,
) -> None:
    if not out.name.endswith((".tar.gz", ".tgz")):
        raise DibError("--out must end in .tar.gz, or Spark will not unpack it")
    packages = [delta_package(), avro_package()]
    packages += [s3_package(shipped_version("hadoop-client-api"))] * s3
    jars = [jar for package in packages for jar in package_jars(package)]
    out.parent.mkdir(parents=True, exist_ok=True)
    with activity("Packing"), tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        draft, installed = Path(scratch, out.name), Path(scratch, "dib")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
        subprocess.run([*pip, "--no-deps", "--target", installed, CHECKOUT], check=True)
        with tarfile.open(draft, "w:gz", compresslevel=1) as archive:
            for path in (path for pattern in TAKEN for path in PREFIX.glob(pattern)):
                archive.add(path, path.relative_to(PREFIX), filter=wanted)
            for path in set(installed.iterdir()) - {installed / "bin"}:
                archive.add(path, SITE / path.name)
            archive.add(HERE / "sitecustomize.py", SITE / "sitecustomize.py")
            for script in CHECKOUT.glob("jobs/*.py"):
                archive.add(script, script.relative_to(CHECKOUT))
            for jar in jars:
                archive.add(jar, PACKED / jar.parent.name / jar.name)
        draft.replace(out)
    say(f"Wrote {out} ({out.stat().st_size / 1e6:,.0f} MB)")


def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if any(fnmatch(member.name, pattern) for pattern in LEFT_OUT) else member


if __name__ == "__main__":
    try:
        typer.run(pack)
    except DibError as error:
        sys.exit(f"error: {error}")
