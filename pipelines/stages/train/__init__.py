"""Features to a model: vocabulary, export, Petastorm, Horovod ranks on Spark's executors."""
