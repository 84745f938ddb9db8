"""The train stage turns `features` into a model.

It fits a vocabulary and writes the encoded rows as shards. Horovod ranks on Spark's executors then
read the shards through Petastorm and train.
"""
