"""Recognizes operators that cannot run in parallel, which Flink may chain into any vertex.

A vertex reports the max parallelism of its first operator alone, so the others are known only by
the names that Flink and the connectors give them.
"""

import html
import re

_OPERATOR_NAMES = (
    # The SQL filesystem and Hive sinks, and FileSink's compaction.
    "PartitionCommitter",
    "compact-coordinator",
    "CompactorCoordinator",
    # Sink V2 and Paimon. A plain `Committer` runs in parallel.
    "Global Committer",
    "Multiplex Global Committer",
    "Compact Coordinator",
    "Schema Evolution",
    "IcebergFilesCommitter",
    # Hudi.
    "compact_plan_generate",
    "compact_commit",
    "cluster_plan_generate",
    "clustering_commit",
    "clean_commits",
    # Flink's own sources and sinks that fail, or duplicate records, with a second subtask.
    "Socket Stream",
    "Collect table sink",
    "Data stream collect sink",
)
_ANY_NAME_PATTERN = re.compile("|".join(map(re.escape, _OPERATOR_NAMES)))
# Sink V2 prefixes the sink's name, Iceberg a uid, and Paimon appends the table's name.
_OPERATOR_PATTERN = re.compile(
    r"(?:.*\S: |.*-(?=Iceberg))?"
    rf"(?P<name>{_ANY_NAME_PATTERN.pattern})"
    r"(?:(?:(?<=Global Committer)|(?<=Compact Coordinator)) ?: .*)?"
)
_SEPARATOR_PATTERN = re.compile(r" -> |, |<br/>|\n")
_BRACKET_PATTERN = re.compile(r"([\[\]])")
_VERTEX_INDEX_PATTERN = re.compile(r"^\[vertex-\d+\]")


def find_non_parallel_operator(text: str) -> str | None:
    """Search `text`, a vertex's name or plan description, for a whole operator name."""
    if not _ANY_NAME_PATTERN.search(text):
        return None
    chain = _remove_bracketed_text(_VERTEX_INDEX_PATTERN.sub("", html.unescape(text)))
    for operator in _SEPARATOR_PATTERN.split(chain):
        # A description draws the chain as a tree, and a name puts branches in parentheses.
        if match := _OPERATOR_PATTERN.fullmatch(operator.lstrip(" :+-(").rstrip(" )")):
            return match["name"]
    return None


def _remove_bracketed_text(text: str) -> str:
    """SQL operators list tables, columns and literals in square brackets, which are left empty."""
    tokens: list[str] = []
    open_indexes: list[int] = []
    for token in _BRACKET_PATTERN.split(text):
        if token == "]" and open_indexes:
            del tokens[open_indexes.pop() :]
        tokens.append(token)
        if token == "[":
            open_indexes.append(len(tokens))
    return "".join(tokens)
