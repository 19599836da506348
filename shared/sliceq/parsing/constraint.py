"""YARN's placement constraint language, with the scope `block` and with DELAYED_OR."""

from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from sliceq.model import limits
from sliceq.model.constraint import (
    UNBOUNDED,
    WORD,
    And,
    Attribute,
    Constraint,
    DelayedOr,
    Or,
    Scope,
    Tags,
    Target,
    Timed,
    Unit,
)
from sliceq.model.errors import quoted
from sliceq.parsing.documents import Flaw, Invalid

_WORD = WORD.pattern.replace("/", r"\/")
# A keyword is one only before its comma or bracket, so `in=x` tests an attribute. YARN drops empty tokens.
_GRAMMAR = rf"""
?start: tags | attribute | group | timed
tags: TAG_TEST _COMMA _words
attribute: WORD COMPARISON _words
group: OPERATOR _OPEN _COLON? start (_COLON start)* _COLON? _CLOSE
timed: TIMED _COMMA WORD _COMMA WORD _COMMA start
_words: WORD (_COMMA WORD)* _COMMA?

TAG_TEST.2: /(in|notin|cardinality)(?=\s*,)/i
TIMED.2: /timed(?=\s*,)/i
OPERATOR.2: /(and|or|delayed_or)(?=\s*\()/i
WORD: /{_WORD}/
COMPARISON: "!=" | "="
_COMMA: /,[\s,]*/
_COLON: /:[\s:]*/
_OPEN: "("
_CLOSE: ")"
%ignore /\s+/
"""
_TERMINALS = {
    **dict.fromkeys(["TAG_TEST", "TIMED", "OPERATOR"], "a constraint"),
    **{"WORD": "a name", "COMPARISON": "'=' or '!='", "$END": "the end"},
    **{"_COMMA": "','", "_COLON": "':'", "_OPEN": "'('", "_CLOSE": "')'"},
}
_LONGEST_DELAY = limits.DURATION_SECONDS * 1000


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def _wrong(at: Token | int, problem: str, flaw: Flaw = Flaw.INVALID_VALUE) -> Invalid:
    offset = at if isinstance(at, int) else at.start_pos or 0
    return Invalid((), f"at position {offset + 1}: {problem}", flaw)


@lru_cache(maxsize=256)
def parse_constraint(text: str) -> Constraint:
    """Raises `Invalid` with the position of the mistake, counted from 1."""
    if len(text.encode(errors="replace")) > limits.CONSTRAINT_BYTES:
        raise Invalid((), f"is past the limit of {limits.CONSTRAINT_BYTES} bytes; shorten it", Flaw.TOO_LARGE)
    if foreign := next((char for char in text if not (char.isascii() or char.isspace())), None):
        raise _wrong(text.index(foreign), f"{foreign!r} has no meaning here; write it in ASCII")
    try:
        return _build(_parser().parse(text), 0)
    except UnexpectedCharacters as error:
        raise _wrong(
            error.pos_in_stream or 0, f"{error.char!r} has no meaning here; {_expected(error.allowed)}"
        ) from None
    except UnexpectedToken as error:
        expected = _expected(error.accepts or error.expected)
        if error.token.type == "$END":
            raise _wrong(len(text), f"it ends too soon; {expected}") from None
        raise _wrong(error.token, f"{quoted(str(error.token))} is out of place; {expected}") from None


def _expected(terminals: set[str]) -> str:
    wanted = {_TERMINALS[terminal] for terminal in terminals if terminal in _TERMINALS}
    if "a constraint" in wanted:
        return "expected a constraint, such as in,rack,TAG or NAME=VALUE"
    return f"expected {' or '.join(sorted(wanted))}"


def _build(tree: Tree[Token], depth: int) -> Constraint:
    parts: list[Any] = tree.children
    if tree.data == "tags":
        return _tags(*parts)
    if tree.data == "attribute":
        name, comparison, *values = map(str, parts)
        return Attribute(name, tuple(sorted(set(values))), comparison == "=")
    if depth == limits.CONSTRAINT_DEPTH:
        raise _wrong(parts[0], f"it is nested past the limit of {depth} levels; flatten it", Flaw.TOO_LARGE)
    if tree.data == "timed":
        return DelayedOr((_timed(tree, depth + 1),))
    operator, *children = parts
    if operator.upper() != "DELAYED_OR":
        return (And if operator.upper() == "AND" else Or)(tuple(_build(child, depth + 1) for child in children))
    for child in children[:-1]:
        if child.data != "timed":
            raise _wrong(child.children[0], "only the last child may lack a delay; write timed,DELAY,UNIT,...")
    return DelayedOr(tuple(_timed(child, depth + 1) for child in children))


def _timed(tree: Tree[Token], depth: int) -> Timed:
    if tree.data != "timed":
        return Timed(_build(tree, depth))
    parts: list[Any] = tree.children
    _, delay, unit, child = parts
    if unit.upper() not in Unit.__members__:
        raise _wrong(unit, f"{quoted(str(unit))} is not a unit; use {' or '.join(Unit)}")
    return Timed(_build(child, depth), _number(delay, _LONGEST_DELAY), Unit(unit.upper()))


def _number(token: Token, most: int) -> int:
    if not token.isdigit() or int(token) > most:
        raise _wrong(token, f"{quoted(str(token))} must be a whole number from 0 to {most}")
    return int(token)


def _tags(test: Token, scope: Token, *words: Token) -> Tags:
    if scope.lower() not in list(Scope):
        raise _wrong(scope, f"{quoted(str(scope))} is not a scope; use node (a host), rack or block")
    least, most = (1, UNBOUNDED) if test.lower() == "in" else (0, 0)
    if test.lower() == "cardinality":
        if len(words) < 3:
            raise _wrong(test, "write cardinality,SCOPE,TAG,MIN,MAX")
        least, most = _number(words[-2], UNBOUNDED), _number(words[-1], UNBOUNDED)
        if least > most:
            raise _wrong(words[-2], f"the minimum {least} is above the maximum {most}")
        words = words[:-2]
    if not words:
        raise _wrong(scope.end_pos or 0, "a tag must follow the scope")
    targets = tuple(sorted(set(map(_target, words))))
    return Tags(Scope(scope.lower()), targets, least, None if most == UNBOUNDED else most)


def _target(token: Token) -> Target:
    match token.split("/"):
        case [tag]:
            return Target("self", tag)
        case ["self" | "not-self" | "all" as namespace, tag] if tag:
            return Target(namespace, tag)
        case ["app-id" | "app-tag" as kind, which, tag] if which and tag:
            return Target(f"{kind}/{which}", tag)
    namespaces = "self/, not-self/, all/, app-id/ID/ or app-tag/LABEL/"
    raise _wrong(token, f"{quoted(str(token))} is not a tag; before a tag there may be {namespaces}")
