"""Feature values to scores, with no Spark, Java or torch. See docs/serving.md."""
