"""The `number` grader: the reply's final number equals the reference, in any script."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

from evolog.events.tasks import Task
from evolog.tasks.graders.answers import after_marker, last_boxed, unwrapped
from evolog.tasks.graders.base import Grade, Grader, Services
from evolog.text import normalise

_SCALES = {
    "%": Fraction(1, 100),
    **dict.fromkeys("万萬", Fraction(10**4)),
    **dict.fromkeys("亿億", Fraction(10**8)),
    **{word: Fraction(1000**n) for n, word in enumerate(("thousand", "million", "billion"), 1)},
}
_NUMBER = re.compile(
    rf"""
    (?P<root>\\sqrt\{{?|√\(?)?
    (?P<sign>(?<![A-Za-z\d)%])[-–][$€£¥]?)?  # In "3-5" the dash is not a sign.
    (?:(?<![\d.,])(?P<whole>\d{{1,20}})\ (?=\d{{1,2}}/\d))?
    (?P<digits>\d{{1,3}}(?:\ \d{{3}}(?!\d))+(?:[.,]\d+)?
              |\d+(?:[.,]\d+)*
              |(?<![\w.])\.\d+)
    (?:[eE](?P<exponent>[-+]?\d{{1,2}})(?!\d)|/(?P<divisor>\d{{1,20}})(?![\d.,]\d))?
    (?:\ ?(?P<scale>{"|".join(_SCALES)})(?![a-z]))?
    (?P<unfinished>  # The number is the start of an expression, or of one such as 7万5000.
        \ ?(?:\\sqrt\{{?|√\(?)\d*|\ ?(?:\\pi\b|π)|\^\{{?-?\d+|(?(scale)(?<!%)\ ?\d+))?
    """,
    re.VERBOSE,
)
_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d{{2,3}})*{0}\d{{3}}"
_ENGLISH = re.compile(_GROUPED.format(",") + r"(?:\.\d+)?|\d*\.?\d+")
_CONTINENTAL = re.compile(_GROUPED.format(r"\.") + r"(?:,\d+)?|\d+,\d+")
# LaTeX's and Unicode's ways of writing a number, and the plain ones.
_SPELLINGS = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\{,\}", ","),
        (r"\\!|\\(?=[$%])", ""),
        (r"[\u00a0\u2009\u202f]|\\[, ]|\\text\{ ?(?=thousand|million|billion)", " "),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))", r"\1\2/\3\4"),
        (r"(?<=\d) ?(?:\\times|\\cdot|[×x*]) ?10\^[{(]?([-+]?\d{1,2})(?!\d)[})]?", r"e\1"),
        (r"(?<=[A-Za-z}])\^\{?\d\}?", ""),  # The power of a unit.
    )
]
_POWER = re.compile(r"(?<=\d)⁻?[⁰¹²³⁴-⁹]+")
_FRACTION_SIGN = re.compile(r"(?:(\d) ?)?([¼-¾⅐-⅞])")
_REMARK = re.compile(r"(?<=\d)([^\d()=]{0,30})\([^()]*\)")
_CLAUSE_END = re.compile(r"[.,;]\s|\b(?:because|since)\b")
_WORKING = re.compile(r"[*# ]*+(?:Step 1\b|1\. .*+(?:\n(?![*# ]*+[12]\. ).*+)*+\n[*# ]*+2\. )")
_LONGEST_NUMBER = 300
# One number and nothing else, as a reference would give it.
QUANTITY = re.compile(
    r"""
    [-−+]?[$€£¥]?
    (?:\d{1,99}(?:\.\d{1,99}|,\d\d?)?
      |[1-9]\d{0,2}(?:,\d{3}){1,30}(?:\.\d{1,99})?
      |[1-9]\d{0,2}(?:\.\d{3}){1,30},\d{1,99}
      |[1-9]\d{0,2}(?:[\u00a0\u202f]\d{3}){1,30}(?:[.,]\d{1,99})?
      |\.\d{1,99})
    (?:[eE][-+]?\d{1,2}|/[1-9]\d{0,19}|%)?
    """,
    re.VERBOSE,
)

# Languages in which "2.125" is two thousand and "2,125" a little over two.
DECIMAL_COMMA_LANGUAGES = frozenset({"de", "es", "fr", "ru"})


class _Amount(NamedTuple):
    """A number as written, and the "%" or "million" after it."""

    value: Fraction
    scale: str | None

    def equals(self, reference: "_Amount") -> bool:
        """A task may ask for millions or a percentage, so one side may leave its scale unsaid."""
        if not (self.scale and reference.scale) and _same(self.value, reference.value):
            return True
        mine, right = (value * _SCALES.get(scale or "", 1) for value, scale in (self, reference))
        # 50% may be the share 0.5, but 1800% is no way to write 18.
        return _same(mine, right) and ("%" not in (self.scale, reference.scale) or abs(right) <= 1)


class NumberGrader(Grader):
    arithmetic = True
    answer_format = 'End your reply with a line of the form "Answer: <number>".'

    def check(self, task: Task) -> None:
        if not (QUANTITY.fullmatch(task.answer) or _reference(task.answer)):
            raise ValueError(f"the answer {task.answer[:40]!r} is not one number")

    def extract(self, result: str) -> str | None:
        if not (amounts := _readings(_final_number(result))):
            return None
        value, scale = amounts[0]
        number = str(value) if value.denominator == 1 else str(float(value))
        return number if scale in (None, "%") else f"{number} {scale}"

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        amounts, reference = _readings(_final_number(result)), _reference(task.answer)
        if task.metadata.get("language") not in DECIMAL_COMMA_LANGUAGES:
            amounts = amounts[:1]
        return Grade(score=reference is not None and any(a.equals(reference) for a in amounts))


def reference_number(answer: str) -> Fraction | None:
    """The one number in a reference, or after the `####` of a worked solution."""
    amount = _reference(answer)
    return amount.value if amount else None


def _reference(answer: str) -> _Amount | None:
    if answer.isdecimal() and len(answer) <= _LONGEST_NUMBER:
        return _Amount(Fraction(int(answer)), None)
    matches = list(_NUMBER.finditer(_plain(answer.rpartition("####")[2])))
    return next(iter(_readings(matches[0])), None) if len(matches) == 1 else None


def _same(value: Fraction, reference: Fraction) -> bool:
    """Whole numbers must be equal; others may differ by rounding in the seventh digit."""
    if value.denominator == reference.denominator == 1:
        return value == reference
    return abs(value - reference) <= min(abs(reference), Fraction(1)) / 10**6


def _final_number(reply: str) -> re.Match[str] | None:
    """The number on the line that announces the answer, else the reply's last number."""
    reply = unwrapped(reply)
    stated = after_marker(reply) or ""
    line = "" if _WORKING.match(stated) else stated.partition("\n")[0]
    emphasised = re.search(r"\*\*([^*]+)\*\*", line)
    for text in (last_boxed(stated or reply), emphasised and emphasised[1], line):
        if text and (match := _stated_number(_plain(text))):
            return match
    matches = list(_NUMBER.finditer(_plain(reply)))
    return matches[-1] if matches else None


def _stated_number(line: str) -> re.Match[str] | None:
    """The first number, or in "9 * 2 = 18" the side that stands alone. Reasons are skipped."""
    for clause in _CLAUSE_END.split(_REMARK.sub(r"\1", line)):
        if first := _NUMBER.search(clause):
            sides = (list(_NUMBER.finditer(side)) for side in reversed(clause.split("=")))
            alone = (numbers[0] for numbers in sides if len(numbers) == 1)
            return next(filter(_readings, alone), first)
    return None


def _plain(text: str) -> str:
    """The text with every number in ASCII, and without LaTeX."""
    if not text.isascii():
        text = _POWER.sub(lambda power: f"^{normalise(power[0])}", text)
        text = _FRACTION_SIGN.sub(lambda sign: normalise(" ".join(sign.groups(""))), text)
        text = text.translate(str.maketrans("．－−⁄", ".--/"))
        text = re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text)
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    return text


def _readings(match: re.Match[str] | None) -> list[_Amount]:
    """The amounts that the digits can stand for, the English reading first."""
    if match is None or match["root"] or match["unfinished"]:
        return []
    digits, divisor = match["digits"].replace(" ", ""), int(match["divisor"] or 1)
    if len(digits) > _LONGEST_NUMBER or not divisor:
        return []
    spellings = []
    if _ENGLISH.fullmatch(digits):
        spellings.append(digits.replace(",", ""))
    if _CONTINENTAL.fullmatch(digits):
        spellings.append(digits.replace(".", "").replace(",", "."))
    exponent = min(int(match["exponent"] or 0), 308 - len(digits))
    values = [Fraction(f"{spelling}e{exponent}") for spelling in spellings]
    if match["divisor"]:
        values = [int(match["whole"] or 0) + value / divisor for value in values]
    return [_Amount(-value if match["sign"] else value, match["scale"]) for value in values]
