"""Makes bad text from good."""

import re

_NUMBERS = (
    *("0", "00", "-1", "+1", "01", "13", "24", "60", "99", "255", "1025", "0001", "9999", "262145", "999999999"),
    *(str(2**31), str(2**32), "9" * 12, "9" * 18, str(2**63), "1" + "0" * 30, "9" * 101, "9" * 400, "9" * 5000),
    *("0" * 5000, "1.5", ".", "1e9", "1e308", "1e-400", "nan", "inf", "1_0", "0x10", ""),
    *("\N{ARABIC-INDIC DIGIT THREE}", "\N{SUPERSCRIPT TWO}", "\N{FULLWIDTH DIGIT ONE}", "\N{CIRCLED DIGIT ONE}"),
)
_ODD = (
    *"[](){},:;=-+*?!&^|%#@$\\/'\". \t\n\r\0\x0b\x1c\x7f\x85\xa0\ufeff\u2028\U0001f600",
    *("\N{KELVIN SIGN}", "\N{LATIN SMALL LETTER LONG S}", "\N{LATIN SMALL LETTER SHARP S}", "\u0130", "\u0131"),
    "\udcff",  # an argument that is not UTF-8
    *("[1-2]", "[1-99]", "[0-999999999]", "[1,", "\\\n", "\r\n", "--", "''", '""'),
)
_TOKEN = re.compile(r"[0-9]+|[A-Za-z_]+|.", re.DOTALL)
_COUNTER = "\uf8ff"


def mutated(dice, samples, longest):
    """Of at most `longest` characters. Few are long, since those are slow."""
    tokens = _TOKEN.findall(dice.choice(samples))
    is_long = dice.random() < 0.1
    for _ in range(dice.choice([0, 0, 1, 2] if is_long else [1, 1, 1, 2, 2, 3, 6])):
        dice.choices([_number, _odd, _drop, _splice, _word, _repeat], [6, 4, 2, 3, 3, 2])[0](dice, tokens, samples)
        tokens = tokens or [""]
    if is_long:
        _inflate(dice, tokens, longest >> dice.choice([0, 2, 4, 6]))
    return "".join(tokens)[:longest]


def _span(dice, tokens):
    """A few tokens, or the whole lines that they are in."""
    start = dice.randrange(len(tokens))
    end = min(len(tokens), start + dice.choice([1, 1, 1, 2, 2, 3, 4, 8]))
    if "\n" in tokens and dice.random() < 0.3:
        while start and tokens[start - 1] != "\n":
            start -= 1
        while end < len(tokens) and tokens[end - 1] != "\n":
            end += 1
    return slice(start, end)


def _number(dice, tokens, _):
    places = [place for place, token in enumerate(tokens) if token.isdigit()]
    tokens[dice.choice(places or range(len(tokens)))] = dice.choice(_NUMBERS)


def _odd(dice, tokens, _):
    place = dice.randrange(len(tokens) + 1)
    tokens[place : place + dice.randrange(2)] = [dice.choice(_ODD)]


def _drop(dice, tokens, _):
    del tokens[_span(dice, tokens)]


def _splice(dice, tokens, samples):
    other, span = _TOKEN.findall(dice.choice(samples)), _span(dice, tokens)
    tokens[dice.choice([span, slice(span.start, span.start)])] = other[_span(dice, other)]


def _word(dice, tokens, samples):
    if words := re.findall("[A-Za-z_]+", dice.choice(samples)):
        places = [place for place, token in enumerate(tokens) if token.isalpha()]
        tokens[dice.choice(places or range(len(tokens)))] = dice.choice(words)


def _repeat(dice, tokens, _):
    span = _span(dice, tokens)
    tokens[span] *= dice.choice([2, 3, 17])


def _inflate(dice, tokens, size):
    """Repeats one or two parts: two make a deep nest, or a product. Copies may be numbered, so that they differ."""
    room = max(0, size - sum(map(len, tokens)))
    spans = sorted((_span(dice, tokens) for _ in range(dice.choice([1, 2]))), key=lambda span: -span.start)
    for span in spans:
        part = tokens[span] if dice.random() < 0.8 else [dice.choice(_ODD)]
        if dice.random() < 0.4:
            part.insert(dice.randrange(min(len(part), 4) + 1), _COUNTER)
        text = "".join(part)
        copies = range(room // len(spans) // (len(text) + 6 * (_COUNTER in text) or 1))
        tokens.insert(span.start, "".join(text.replace(_COUNTER, str(number)) for number in copies))
