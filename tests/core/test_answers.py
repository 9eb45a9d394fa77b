"""The plain metrics read numbers, data and reasoning as a person would, or refuse the row."""

import enum

import pytest

import textopt_core as textopt
from textopt_core import Contains, ExactMatch, JsonFields, NumberMatch
from textopt_core.testing import try_adapter
from textopt_core.utils.reasoning import without_reasoning


def value(metric, expected, output):
    return metric({"expected": expected}, output).value


# Each has one value, and none of the wrong ones that a part of it would give.
NUMBERS = {
    0.5: [
        "1/2",
        "½",
        r"\frac{1}{2}",
        r"$\dfrac12$",
        "0,5",
        ".5",
        "2 / 4",
        "\u0660\u066b\u0665",
        "5e-1",
    ],
    1.5: ["3/2", "1 1/2", "1½", r"1\frac{1}{2}", "1,5", "1,50 €", "R$ 1,50", "1-1/2"],
    -5: ["-5", "\u22125", "\u20135", "-$5", "$-5", "-€5", "-5 €", "minus 5", "5-", "答案是-5。"],
    -0.75: ["-3/4", r"-\frac{3}{4}", r"\frac{-3}{4}", "3/-4"],
    1234.5: ["1,234.5", "1.234,5", "1 234,5", "1\u202f234,5", "CHF 1'234.50", "1{,}234.5"],
    1234567: ["1,234,567", "1.234.567", "12,34,567", "1 234 567", "Rs.12,34,567", "123万4567"],
    1200: ["1,200", "$1,200.", "1.2k", r"1.2 \times 10^{3}", "1,2·10³", "\uff11\uff12\uff10\uff10"],
    2500000: ["2.5 million", "$2.5M", "2,5 Mio. €", "25 lakh", "250万", "USD2500000"],
    0.125: ["0,125", "0.125", "2^-3"],
    3.142: ["3.142", "$3.142$"],
    12: ["12 m²", "12 cm^2", "12m", "12 kg of CO2", "12,- €", "**12**", r"12^\circ", "12 mins"],
}


@pytest.mark.parametrize(("number", "text"), [(n, t) for n, ts in NUMBERS.items() for t in ts])
def test_a_number_is_read_whole_on_either_side(number, text):
    assert value(NumberMatch(), number, f"After 7 steps I get: {text}") == 1
    assert value(NumberMatch(), text, number) == 1
    for other in (*NUMBERS.keys() - {number}, 2, 3, 4, 5, 200, 234, 567, -number):
        assert value(NumberMatch(), other, text) == 0


@pytest.mark.parametrize(
    ("expected", "output", "score"),
    [
        (30, "9:30", 0),
        (5, "2024-01-05", 0),
        (3, "1.2.3", 0),
        (2, r"\sqrt{2}", 0),
        (2, "2π", 0),
        (2, r"\frac{x}{2}", 0),
        (4, "3 + 4", 0),
        (1, "1/0", 0),
        (5, "5 M\u0130L", 0),
        (1, "1e99999999", 0),
        (1, "9" * 5000, 0),
        (5, "Steps:\n- 5", 1),
        (5, "3\uff0c5", 1),
        (12, "a dozen (12)", 1),
        (1200, "($1,200)", 0),
        ("(1,200.00)", "-1200", 1),
        (1200, "Es sind 1.200 Stück", 1),
        (1.2, "1,200", 0),
        (1234, "1.234", 0),
        ("1.234,00", "1.234", 1),
        ("50%", "0.5", 1),
        (50, "50 %", 1),
        ("50%", "0.5%", 0),
        (10**15, str(10**15 + 1), 0),
        (0.3, 0.1 + 0.2, 1),
        ("9 * 2 = 18 a day, and 18 - 2 = 16.\n#### 1,600", "1600", 1),
        (r"Half of 3 is $\boxed{\frac{3}{2}}$.", "1.5", 1),
        ("3 + 4 = 7", "7", 1),
    ],
    ids=lambda each: str(each)[:20],
)
def test_numbers_in_context(expected, output, score):
    assert value(NumberMatch(), expected, output) == score


@pytest.mark.parametrize(
    "expected",
    [
        *("3:30", "3-5", "3 or 4", "2024-01-05", "1/2/2024", "1.2.3", "1,2,3", [1, 2], "5 ft 10"),
        *("x = 2, y = 3", r"\sqrt{2}", r"2\pi", "x^2", "±3", "<5", "1.200", "1.234 €", "(5)", "5M"),
    ],
)
def test_an_ambiguous_reference_is_refused(expected):
    with pytest.raises(textopt.SetupError, match=r"is not one number|could be"):
        NumberMatch().check_row({"expected": expected})


def test_the_decimal_mark_can_be_named_and_stored_runs_keep_their_metrics_name():
    assert value(NumberMatch(decimal=","), "1.200", "1200") == 1
    assert value(NumberMatch(decimal=","), 1.125, "1,125") == 1
    assert value(NumberMatch(decimal="."), "1.200", "1200") == 0
    assert value(NumberMatch(tolerance=0.3), 1, "1.3") == 1
    assert NumberMatch().__name__ == "NumberMatch(tolerance=0.0, relative=1e-12)"
    assert NumberMatch(decimal=",").__name__ != NumberMatch(decimal=".").__name__
    with pytest.raises(textopt.SetupError, match="decimal"):
        NumberMatch(decimal="de")


@pytest.mark.parametrize(
    ("one", "other", "score"),
    [
        ('{"a":1,"b":[2]}', {"b": [2.0], "a": 1}, 1),
        ('{"a":"\\u00e9","b":1}', '```json\n{ "b": 1,\n "a": "É" }\n```', 1),
        ("{'a': True, 'b': None}", {"a": True, "b": None}, 1),
        (enum.Enum("Queue", {"A": "billing"}, type=str).A, "billing", 1),
        (2, "2.0", 1),
        ("2", "2.0", 1),
        ("café", "cafe\u0301", 1),
        ("don't re-send", "“Don\u2019t re\u2011send.”", 1),
        ("ABC1", "\ufeff\uff21\uff22\uff23\uff11\u200b", 1),
        ("はい", "「はい」。", 1),
        ("İade", "iade", 1),
        ("billing", "```text\nbilling\n```", 1),
        ('{"a":1}', {"a": True}, 0),
        ('{"a":1}', {"a": "1"}, 0),
        ("[1,2]", [2, 1], 0),
        ("007", "7", 0),
        ("10²", "102", 0),
        ("si", "sí", 0),
    ],
)
def test_exact_match_ignores_spelling_and_nothing_else(one, other, score):
    assert value(ExactMatch(), one, other) == value(ExactMatch(), other, one) == score


def test_spelling_under_the_other_settings_and_metrics():
    assert value(ExactMatch(), "3.10", "3.1") == 0
    assert value(ExactMatch(strict=True), {"a": 1}, '{"a":1}') == 1
    assert value(ExactMatch(strict=True), "café", "cafe\u0301") == 1
    assert value(ExactMatch(strict=True), '{"a": 1}', '{"a":1}') == 0
    assert value(Contains(), '["café", "Oslo"]', "A cafe\u0301.") == 0.5
    assert value(JsonFields(), "{'a': 1, 'b': 2}", '{"a": 1}') == 0.5


REPLIES = [
    "<think>Shipping?\nNo.</think>\n\nbilling",
    " <THINKING>shipping</THINKING><reasoning>shipping</reasoning>billing",
    "Shipping? No.\n</think>\nbilling",
    "[THINK]shipping[/THINK]billing",
    "<|channel|>analysis<|message|>shipping<|end|><|channel|>final<|message|>billing",
]


@pytest.mark.parametrize("reply", REPLIES)
@pytest.mark.parametrize("kind", ["function", "pipeline", "custom"])
def test_reasoning_is_not_graded(kind, reply):
    class Custom(textopt.ScoredAdapter):
        async def rollout(self, candidate, datum, context):
            return textopt.Rollout("billing", await context.grade(self.metric, datum, reply))

    def score(row, output):
        return output == "billing"

    adapter = {
        "function": textopt.FunctionAdapter(lambda texts, row: reply, score),
        "pipeline": textopt.PipelineAdapter([textopt.Module("system", lambda *_: reply)], score),
        "custom": Custom(score=score),
    }[kind]
    rollout = try_adapter(adapter, {"system": ""}, {"text": "a"})
    assert (rollout.output, rollout.score.value) == ("billing", 1)


def test_reasoning_in_blocks_in_data_and_cut_off():
    blocks = [{"type": "thinking", "thinking": "shipping"}, {"type": "text", "text": "billing"}]
    assert value(ExactMatch(), "billing", blocks) == 1
    assert value(Contains(), "shipping", blocks) == value(Contains(), "shipping", blocks[:1]) == 0
    assert value(NumberMatch(), 7, "<think>It may be 7") == 0
    state = {"answers": [REPLIES[0]]}
    assert without_reasoning(state) == {"answers": ["billing"]} != state
    with pytest.raises(textopt.SetupError, match="only a reasoning block"):
        value(ExactMatch(), "<thought>a</thought>", "<thought>b</thought>")


@pytest.mark.parametrize(
    "output", ["Use <think></think> tags.", [{"type": "reasoning", "text": "Why?"}], {"a": [1]}]
)
def test_an_output_without_reasoning_is_left_alone(output):
    assert without_reasoning(output) is output
