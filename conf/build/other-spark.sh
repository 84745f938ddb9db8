# pixi sources this to activate `spark35` and its like. It lays another Spark over the default
# environment, as a cluster's own Spark lies over dib's packed one.
case $PIXI_ENVIRONMENT_NAME in
  spark35) spark=3.5.10 delta=3.3.3 ;;
  spark40) spark=4.0.5 delta=4.4.1 ;;
  spark41) spark=4.1.4 delta=4.4.1 ;;
  spark42) spark=4.2.1 delta=4.4.1 ;;
esac
base=$PIXI_PROJECT_ROOT/.pixi/envs/default
overlay=$CONDA_PREFIX/spark/$spark-$delta

"$PIXI_EXE" install --quiet --manifest-path "$PIXI_PROJECT_MANIFEST" --environment default >&2 || exit
if [ ! -d "$overlay" ]; then
  mkdir -p "$CONDA_PREFIX/spark"
  draft=$(mktemp -d "$overlay.XXXX")
  "$base/bin/python" -m pip install --quiet --root-user-action ignore --no-deps --target "$draft" \
    "pyspark==$spark" "delta-spark==$delta" >&2 || exit
  mv -T "$draft" "$overlay"
fi

export PYTHONPATH=$overlay SPARK_HOME=$overlay/pyspark
export PATH=$overlay/pyspark/bin:$CONDA_PREFIX/bin:$base/bin:$PATH
export LD_PRELOAD=$base/lib/libstdc++.so.6 PYTHONDONTWRITEBYTECODE=
