"""The jobs of benchmark.py.

A job's module plans and measures without importing PyTorch, since a child's peak
memory starts from its parent's. Its `peer_` twin runs in a process of its own.
"""
