# dib for Spark on Kubernetes. Build it with `dist` as the context, after `./pixiw run pack --s3`.
# The image must have the Spark that the archive was packed for.
ARG SPARK_IMAGE=apache/spark:4.3.0
FROM ${SPARK_IMAGE}

# ADD unpacks the archive. Its Python is for both the driver and the executors.
ADD dib-env.tar.gz /opt/dib/
ENV PYSPARK_PYTHON=/opt/dib/bin/python XDG_CACHE_HOME=/tmp/cache
