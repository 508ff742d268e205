"""The names that the benchmark of approximate search imports."""

from recsys.members.signals import Indexed, build_index

__all__ = ["Indexed", "build_index"]
