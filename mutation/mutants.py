"""The mutants of one file, by mutmut's operators."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, takewhile

import libcst as cst
import libcst.matchers as m
from libcst.metadata import MetadataWrapper, WhitespaceInclusivePositionProvider
from mutmut.mutation.mutators import mutation_operators

_CONTEXT = 16
# Beside what mutmut leaves alone, lists of names and type aliases.
_LEFT_ALONE = (
    m.Annotation()
    | m.Decorator()
    | m.FunctionDef(decorators=[m.Decorator(m.Name("overload"))])
    | m.Call(func=m.Name("len") | m.Name("isinstance"))
    | m.Assign(targets=[m.AssignTarget(m.Name("__all__") | m.Name("__slots__"))])
    | m.Assign(
        targets=[m.AssignTarget(m.Name(m.MatchRegex("[A-Z][a-z].*")))],
        value=m.Subscript(~m.Name("Literal")),
    )
    | m.TypeAlias()
)


@dataclass(frozen=True)
class Mutant:
    """`name` shows the change, and stays the same when other code moves. `digest` follows its function."""

    path: str
    source: str
    name: str
    digest: str
    kind: str
    function: str | None
    lines: range
    span: slice
    replacement: str

    @property
    def mutated(self):
        return self.source[: self.span.start] + self.replacement + self.source[self.span.stop :]


def mutants_of(path, source):
    wrapper = MetadataWrapper(cst.parse_module(source), unsafe_skip_copy=True)
    module, positions = wrapper.module, wrapper.resolve(WhitespaceInclusivePositionProvider)
    starts = [0, 0, *accumulate(map(len, source.splitlines(keepends=True)))]
    seen = Counter()

    def span_of(node):
        return slice(*(starts[at.line] + at.column for at in (positions[node].start, positions[node].end)))

    def visit(node, classes, function, statement):
        if m.matches(node, _LEFT_ALONE):
            return
        if isinstance(node, cst.ClassDef) and not function:
            classes = (*classes, node.name.value)
        if isinstance(node, cst.FunctionDef):
            function = function or node
        if isinstance(node, cst.BaseStatement):
            statement = node
        for node_type, kind, mutate in mutation_operators:
            for mutated in mutate(node) if isinstance(node, node_type) else ():
                span, text = span_of(node), module.code_for_node(mutated)
                if isinstance(node, cst.BaseStatement):
                    span, text = slice(0, len(source)), module.deep_replace(node, mutated).code
                qualified = function and ".".join([*classes, function.name.value])
                around = span_of(statement)
                after = source[: span.start] + text + source[span.stop :]
                change = _shown(source[around], after[around.start : around.stop + len(after) - len(source)])
                name = f"{path.removeprefix('rlspec/').removesuffix('.py')}:{qualified or ''}: {change}"
                seen[name] += 1
                name += f" #{seen[name]}" * (seen[name] > 1)
                digest = hashlib.sha256(source[span_of(function or statement)].strip().encode()).hexdigest()
                lines = range(positions[statement].start.line, positions[statement].end.line + 1)
                yield Mutant(path, source, name, digest[:12], kind, qualified, lines, span, text)
        for child in node.children:
            yield from visit(child, classes, function, statement)

    return list(visit(module, (), None, None))


def _shown(before, after):
    """Such as `x = a «+→-» b`."""
    before, after = (" ".join(_uncommented(text).split()) for text in (before, after))
    head = _shared(before, after)
    while head and before[head - 1].isalnum():
        head -= 1
    tail = _shared(before[head:][::-1], after[head:][::-1])
    while tail and before[-tail].isalnum():
        tail -= 1
    old, new = (text[head : len(text) - tail] for text in (before, after))
    return f"{before[:head][-_CONTEXT:]}«{old}→{new}»{before[len(before) - tail :][:_CONTEXT]}".strip()


def _uncommented(text):
    return "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))


def _shared(first, second):
    return sum(takewhile(bool, map(str.__eq__, first, second)))
