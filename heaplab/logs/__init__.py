"""The log formats of HotSpot and Spark: writing a run in them, and reading those of real JVMs."""
