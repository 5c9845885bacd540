"""Searches propose candidate models. docs/reference/architecture.md shows how to add one."""

from diverse_tf.models.rows import Columns
from diverse_tf.search.base import Search, SearchData
from diverse_tf.search.registry import SEARCHES, register

__all__ = ["SEARCHES", "Columns", "Search", "SearchData", "register"]
