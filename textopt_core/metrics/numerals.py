"""Parses the numbers in a text, with their signs, separators, fractions and scale words."""

from __future__ import annotations

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

from textopt_core.metrics.normalization import normalized

_SCALES = {
    name: 10**power
    for power, names in {
        2: "hundred 百",
        3: "thousand k tausend mille mil тыс 千 천",
        4: "万 萬 만",
        5: "lakh lakhs",
        6: "million millions millionen millón millones milhão milhões milioni mio m млн 百万",
        7: "crore crores 千万",
        8: "亿 億 억",
        9: "billion bn b milliard milliards milliarde milliarden miliardi mrd млрд",
        12: "trillion 兆 万亿",
    }.items()
    for name in names.split()
}
_SCALE = "|".join(sorted((name for name in _SCALES if name not in "kmb"), key=len, reverse=True))
_CURRENCY = (
    r"(?:[A-Z]{0,3}[$¢-¥฿\u20a0-\u20c0]|(?<![A-Za-z])(?:[A-Z]{3}|R[sp]\.?|kr\.?|zł|Kč|[Ee]uros?))"
)
_LETTER = r"[A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0400-\u04ff]"
_DIGITS = r"(?:\d{1,3}(?:[ '_]\d{3})+(?!\d|/\d)|\d+)(?:[.,]\d+)*|(?<![\w.])\.\d+"
_NUMERAL = re.compile(
    rf"""
    (?P<open>\()?
    (?P<minus>(?<![0-9A-Za-z)%-])-|(?i:\b(?:minus|negative)\ ))?
    (?:(?P<currency>{_CURRENCY})\ ?(?P<late_minus>-)?|(?<!{_LETTER})(?<!\d))
    (?:(?P<whole>\d+)[ -](?=\d+/\d))?
    (?P<digits>{_DIGITS})
    (?:\ ?/\ ?(?P<denominator>-?(?:{_DIGITS})))?
    (?:(?:[eE]|\ ?[x\u00d7*·]\ ?10\^)(?P<exponent>[-+]?\d+)|\^(?P<power>-?\d+))?
    (?:(?P<scale>\ ?(?i:{_SCALE})|[kKmMB])(?!{_LETTER}))?
    (?P<percent>\ ?(?:%|(?i:per\ ?cent\b)))?
    (?P<late_currency>\ ?{_CURRENCY}(?!\w))?
    (?P<end_minus>-\s*\Z)?
    (?P<close>\))?
    """,
    re.VERBOSE,
)
# What makes the number after it, or before it, a part of a time, a date or an expression.
_PART_AFTER = re.compile(
    r"(?:\d[:.]|\d-\d+-|\d ?[+\u00d7÷·] ?|\d(?:\*| \* )|[/^√±≤≥]\(? ?|\}\{|sqrt[({ ]*"
    r"|\A[<>]=? ?)\Z"
)
_PART_BEFORE = re.compile(r" ?(?:π|\\?pi\b|√|\\?sqrt)|\^|\}\{")
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_REWRITES = (
    (r"\\left|\\right|\\!|\\(?=[$%])|\{(?=,\})|(?<=\{,)\}", ""),
    (r"\\[,; ]", " "),
    (r"\\times|\\cdot", "\u00d7"),
    (r"\\(?:text|mathrm|mathbf|textbf)\{ ?([^{}]*)\}", r" \1"),
    (r"(?<=\d) ?(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac(?:\{(-?[\d.,]+)\}|(\d))(?:\{(-?[\d.,]+)\}|(\d))", r"\1\2/\3\4"),
    (r"\^[{(](-?\d+)[})]", r"^\1"),
    (rf"(?<={_LETTER}{_LETTER}|[ \d]m)\^-?\d|\^\{{?\\circ\}}?", ""),  # units: cm^2, degrees
    (r"(?<=\d)[.,]-+", ""),  # a price with no cents
    (r"(?<=\d)\u066b", "."),
    (r"(?<=\d)\u066c", "'"),
    ("\u066a", "%"),
    ("\u2044", "/"),
)


class Numeral(NamedTuple):
    """One number in a text.

    Attributes:
        text: How it is written.
        values: Each value that it may have. A time, a date or a part of an expression has none.
        is_percent: It has a percent sign, which `values` leave out.
        decimal: "," if its separators show that the text uses a decimal comma.
    """

    text: str
    values: frozenset[Fraction]
    is_percent: bool
    decimal: str | None


def numerals(text: str, decimal: str | None = None) -> list[Numeral]:
    """The numbers in a text. `decimal` is its decimal mark, if that is known."""
    text = _plain(text)
    found: list[Numeral] = []
    end = 0
    for match in _NUMERAL.finditer(text):
        before = text[max(match.start() - 12, 0) : match.start()]
        is_part = _PART_AFTER.search(before) or _PART_BEFORE.match(text, match.end())
        try:
            values = set() if is_part else _values(match, decimal)
        except (KeyError, ValueError, ZeroDivisionError):
            values = set()
        written = match[0] if match["open"] and match["close"] else match[0].strip("()")
        if found and end == match.start() and found[-1].text[-1] in _SCALES:  # 1万2000
            first = found.pop()
            written = first.text + written
            values = {a + (b if a > 0 else -b) for a in first.values for b in values}
        mark = "," if values and not _read_digits(match["digits"], ".") else None
        found.append(Numeral(written, frozenset(values), bool(match["percent"]), mark))
        end = match.end()
    return found


def _plain(text: str) -> str:
    """The text with LaTeX's and Unicode's notations for numbers in ASCII."""
    text = normalized(re.sub(r"\uff0c(?!\d{3}(?!\d))", ", ", text))  # this comma is never decimal
    text = re.sub("⁻?[⁰¹²³⁴-⁹]+", lambda found: f"^{found[0].translate(_SUPERSCRIPTS)}", text)
    text = unicodedata.normalize("NFKC", re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text))
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return text


def _values(match: re.Match[str], decimal: str | None) -> set[Fraction]:
    is_money = bool(match["currency"]) != bool(match["late_currency"])  # $2$ is LaTeX
    values = _magnitudes(match["digits"], decimal, is_money and not match["scale"])
    if denominator := match["denominator"]:
        values = {a / b for a in values for b in _magnitudes(denominator, decimal, False)}
    if match["whole"]:
        values = {int(match["whole"]) + value for value in values if value < 1}
    if exponent := match["exponent"] or match["power"]:
        if len(exponent.lstrip("+-")) > 3:
            raise ValueError("the number is too large to compute")
        n = int(exponent)
        values = {value**n if match["power"] else value * Fraction(10) ** n for value in values}
    if scale := match["scale"]:
        scaled = {value * _SCALES[scale.strip().casefold()] for value in values}
        if is_money or scale not in "KmMB":
            values = scaled
        elif scale != "m":  # 5K may be kelvins, but 5m is metres or minutes
            values |= scaled
    negated = {-value for value in values}
    if match["minus"] or match["late_minus"] or match["end_minus"]:
        return negated
    if match["open"] and match["close"]:  # a negative amount in accounts, or an aside in prose
        is_amount = match[0] == match.string.strip() and not match[0][1:-1].isdigit()
        return negated if is_amount else values | negated
    return values


def _magnitudes(digits: str, decimal: str | None, is_money: bool) -> set[Fraction]:
    """Where either mark could be the decimal one, it is the point unless something says otherwise.

    Prices and numbers that end in zero seldom have three decimals, so 1.200 keeps both values.
    """
    by_point, by_comma = _read_digits(digits, "."), _read_digits(digits, ",")
    if decimal == ",":
        return by_comma or by_point
    if decimal is None and "." in digits and (is_money or digits.endswith("0")):
        return by_point | by_comma
    return by_point or by_comma


def _read_digits(digits: str, decimal: str) -> set[Fraction]:
    """The value of digits and separators under one decimal mark, if they are well formed."""
    integer, _, decimals = digits.partition(decimal)
    # Groups have three digits, or in India two before the last three.
    grouped = r"-?(?:\d*|(?!0)\d{1,3}(\D)(?:\d{3}\1)*\d{3}|(?!0)\d\d?(?:,\d\d)+,\d{3})"
    if not re.fullmatch(grouped, integer) or not re.fullmatch(r"\d*", decimals):
        return set()
    return {Fraction(int(re.sub(r"[^\d-]", "", integer) + decimals), 10 ** len(decimals))}
