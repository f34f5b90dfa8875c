"""Runs real programs on hosts made of namespaces, for the system tests and the benchmarks."""
