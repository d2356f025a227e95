"""Seeded damage to a sample, for the tests that any input gives a result or a clear error."""

import re
from random import Random

_PIECES = [
    *(bytes([byte]) for byte in b",;|\"'\n\r\t:-.=@[]{} #9e\\\0\xff"),
    *(b"", b"[" * 3000, b"9" * 5000, b"\\ud800", b"\xef\xbb\xbf", b"```", b"T25", b"+99:99"),
    *(text.encode() for text in "\u00b2\u0663\u2028\u201c"),
]
# Broken syntax seldom gets past the first step of a parser. A wrong value in good syntax does.
_VALUES = [
    *(b"null", b"true", b"0", b"-1", b"2", b"0.5", b"1e308", b"1e999", b"nan", b"-inf", b"9" * 30),
    *(b'""', b'" "', b'"x"', b'"\\u0000"', b'"\\ud800"', b'"../.."', b'"//["', b"1979-05-27"),
    *(b"[]", b"[[]]", b"[1]", b'[""]', b"[{}]", b"{}", b'{"a": 1}', b"{a = 1}"),
    *(b"0x" + b"f" * 5000, b"[" * 400 + b"]" * 400),
]
_VALUE = re.compile(rb'"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}')
_WORD = re.compile(rb'"[^"\n]*"|[\w.+-]+')


def damaged(sample: bytes, count: int):
    """`count` copies of `sample`, each with a few changes. They are the same every time."""
    random = Random(sample)
    for _ in range(count):
        data = sample
        for _ in range(random.choice([1, 1, 2, 3])):
            data = random.choice([_splice, _revalue, _revalue, _move_line])(data, random)
        yield data


def _splice(data, random):
    at = random.randint(0, len(data))
    return data[:at] + random.choice(_PIECES) + data[at + random.choice([0, 1, 9, len(data)]) :]


def _revalue(data, random):
    spans = [found.span() for pattern in (_VALUE, _WORD) for found in pattern.finditer(data)]
    values = [span for span in spans if not data[span[1] :].startswith((b":", b" ="))]
    start, end = random.choice(values or [(0, 0)])
    return data[:start] + random.choice(_VALUES) + data[end:]


def _move_line(data, random):
    """Drops a line, moves it, or repeats it."""
    lines = data.split(b"\n")
    line = lines.pop(random.randrange(len(lines)))
    for _ in range(random.randrange(3)):
        lines.insert(random.randint(0, len(lines)), line)
    return b"\n".join(lines)
