"""Parses YAML (or JSON), with size, depth and node limits against resource exhaustion."""

import io
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from schemas.errors import InputError
from schemas.units import reject_thousands_separator

MAX_DOCUMENT_BYTES = 2**20
MAX_NESTING_DEPTH = 32
MAX_NODE_COUNT = 200_000  # with aliases expanded


def parse_yaml(raw_document: bytes | str, source: str) -> Any:
    """Return the parsed document, or raise InputError with `source` as the message prefix."""
    if len(raw_document) > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"{source}: larger than {MAX_DOCUMENT_BYTES >> 20} MiB; "
            "move repeated values to `defaults`"
        )
    try:
        return _load_bounded_document(raw_document, source)
    except MaxDepthExceededError:
        raise InputError(
            f"{source}: nested more than {MAX_NESTING_DEPTH} levels deep, with aliases expanded"
        ) from None
    except MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{source}, line {line_number}: not valid YAML: {_format_syntax_error(error)}"
        ) from None
    except YAMLError:
        raise InputError(f"{source}: not readable as text; save it as UTF-8") from None
    except (ValueError, TypeError, KeyError, AssertionError) as error:
        raise InputError(f"{source}: not valid YAML: {error}") from None


def _format_syntax_error(error: MarkedYAMLError) -> str:
    """Unlike `str(error)`, the result quotes no values from the file, which may be secrets."""
    cause = f"{error.problem}"
    if isinstance(error, DuplicateKeyError):
        cause = cause.partition(" with value")[0]
    if any(keyword in cause for keyword in ("alias", "tag", "escape")):
        cause = "a value contains a character such as * ! or \\; put it in single quotes"
    if "\\t" in cause:
        cause += "; indent with spaces, not tabs"
    if "\N{NO-BREAK SPACE}" in getattr(error.problem_mark, "buffer", ""):
        cause += "; replace the no-break spaces, which pasting from a web page can insert"
    return cause


def _load_bounded_document(raw_document: bytes | str, source: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_NESTING_DEPTH
    if (root := yaml.compose(raw_document)) is None:
        return None
    # The traversal expands aliases, so a recursive alias exceeds a limit.
    stack, node_count = [(root, 1)], 1
    while stack:
        node, depth = stack.pop()
        if depth > MAX_NESTING_DEPTH:
            raise MaxDepthExceededError
        if isinstance(node, ScalarNode) and str(node.tag).endswith(":float"):
            # The literal text is only available here: the constructor converts 1.000 to 1.0.
            try:
                reject_thousands_separator(node.value)
            except ValueError as error:
                raise InputError(f"{source}, line {node.start_mark.line + 1}: {error}") from None
        children = _get_child_nodes(node)
        node_count += len(children)
        if node_count > MAX_NODE_COUNT:
            raise InputError(
                f"{source}: more than {MAX_NODE_COUNT:,} values, with aliases expanded"
            )
        stack += ((child, depth + 1) for child in children)
    return yaml.constructor.construct_document(root)


def _get_child_nodes(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, SequenceNode) else []


def dump_yaml(document: Any) -> str:
    output, yaml = io.StringIO(), YAML()
    yaml.width = 1 << 16
    yaml.dump(document, output)
    return output.getvalue()
