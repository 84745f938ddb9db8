"""A nightly pipeline for `skewed_log`, as a good engineer would write it by hand.

It has PySpark, Delta, Spark ML, TorchRec and Faiss, on Spark's default JVM settings. Like dib, it
builds only the days that it lacks, continues its last model, skips DIB's light terms, and retrieves
before it ranks. It does less than dib in some ways. It knows its columns' types, and has no
audits, no search for floods and no intervals. A night adds no value to its vocabularies, and it
never checks how much of the exact lists its retrieval finds.
"""
