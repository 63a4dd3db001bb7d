"""Whole runs: to a stream, to a folder that resumes, live, in shards, or on a cluster."""
