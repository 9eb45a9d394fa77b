"""Seeded properties. With FUZZ_EXAMPLES=20000 in the environment, they fuzz instead."""

import asyncio
import os
import random
import re
import tempfile
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, assume, example, given, settings, strategies as st
from langchain_core.prompts import PromptTemplate

import textopt_core as textopt
from helpers import OPTIMIZERS
from textopt_common.templates import FString
from textopt_core.engine.providers.failures import retry_after
from textopt_core.engine.reflection.prompts import fenced
from textopt_core.engine.reflection.replies import UnusableReply, proposed_text
from textopt_core.testing import KeywordTask, ProviderError
from textopt_core.utils.json_values import JsonConverter, canonical
from textopt_langchain.dialects import OPEN_BRACE, read_template
from virtual_time import optimize_in_virtual_time

FUZZ = int(os.environ.get("FUZZ_EXAMPLES", 0))
pytestmark = [pytest.mark.timeout(0)] if FUZZ else []
quick = settings(
    max_examples=FUZZ or 60,
    derandomize=not FUZZ,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
REPLIES = made_of(
    *("```", "````", "\n", "\n\n", "\r\n", " ", "Be brief.", "json", "text", "{q}", "İ", "**"),
    *("<think>", "</think>", "<THINK>", "</THINK>", "<instruction>", "</instruction>"),
    *("Here is the new prompt:", "Sure!", "Instruction:", "I hope this helps"),
)
BRACES = made_of("{", "}", "{{", "}}", "%", "#", "x", " ", "\n", '"', "!", ":", "\\", "&", "<")


@settings(quick, max_examples=FUZZ // 100 or 25)
@given(
    optimizer=st.sampled_from(OPTIMIZERS),
    caps=st.lists(st.integers(60, 160), min_size=1, max_size=3).map(sorted),
    cents=st.none() | st.integers(2, 30),
    concurrency=st.integers(1, 20),
    failing=st.sampled_from([0, 0.1, 0.5, 0.8]),
    seed=st.integers(0, 999),
)
def test_budgets_hold_and_every_attempt_is_counted_under_any_schedule(
    optimizer, caps, cents, concurrency, failing, seed
):
    task, rng, bill = KeywordTask(16, 8, 4), random.Random(seed), []
    errors = (
        [ProviderError(503)] * 60 + [ValueError()] * 9 + [ProviderError(401), KeyboardInterrupt]
    )

    def unreliable(function, price):
        @textopt.calls_model()
        async def call(*arguments):
            bill.append(price)
            answer = await function(*arguments)
            await asyncio.sleep(rng.expovariate(1))
            if rng.random() < failing:
                raise rng.choice(errors)
            return answer

        return call

    with tempfile.TemporaryDirectory() as folder:
        options = task.options(
            run=unreliable(task.run, 0.1),
            reflect=unreliable(task.reflect, 0.4),
            optimizer=optimizer(),
            max_cost_usd=cents and cents / 100,
            concurrency=concurrency,
            run_dir=folder,
        )
        for cap in caps:
            try:
                result, _ = optimize_in_virtual_time(**options | {"max_metric_calls": cap})
            except textopt.RunError as error:
                result = error.result
            calls = result.metric_calls + result.test_metric_calls + result.reflection_calls
            spent = (result.usage.cost_usd or 0) + (result.test_usage.cost_usd or 0)
            assert result.metric_calls <= cap
            assert calls + result.extra_attempts == len(bill)
            assert 100 * spent == pytest.approx(sum(bill))
            assert not cents or sum(bill) <= cents + concurrency * 0.4 + 1e-9
            assert textopt.load_run(folder) == result


@quick
@given(reply=REPLIES, current=REPLIES)
def test_any_reply_gives_a_text_or_a_reason(reply, current):
    with suppress(UnusableReply):
        text = proposed_text(textopt.Reply(reply), current)
        assert text and text == text.strip()


@quick
@example(thought="", lead_in="", text="\n```\nNew prompt:\n```\nx\n```\n", sign_off="")
@example(thought="<THINK>Hm</think>", lead_in="", text="", sign_off="")
@given(
    thought=st.sampled_from(["", "<think>Hm ```</think>", "<THINK>Hm</think>\n", "Hm</think>"]),
    lead_in=st.sampled_from(["", "Sure!\n", "Here is the new prompt:\n\n"]),
    text=made_of("```", "````", "\n", " ", "Be brief.", "json", "{q}", "Sure!", "New prompt:"),
    sign_off=st.sampled_from(["", "\n\nI hope this helps."]),
)
def test_a_fenced_proposal_comes_back_whole_and_alone(thought, lead_in, text, sign_off):
    text = f"Route it. {text} Done."
    reply = textopt.Reply(thought + lead_in + fenced(text) + sign_off)
    assert proposed_text(reply, "Route it.") == text


@quick
@given(
    dialect=st.sampled_from([("f-string", "{q}"), ("mustache", "{{q}}"), ("jinja2", "{{ q }}")]),
    before=BRACES,
    after=BRACES,
)
def test_a_revision_reaches_the_model_as_written(dialect, before, after):
    language, tag = dialect
    template, text = read_template(f"Ask {tag}", language), f"{before}{tag}{after}."
    # Braces on both sides of a tag are its own escapes, and are shown as they are in the source.
    assume(not (before.endswith("{") and after.startswith("}")))
    assert template.check(text) is None
    prompt = PromptTemplate.from_template(template.escape(text), template_format=language)
    assert prompt.format(q="VALUE", **{OPEN_BRACE: "{"}) == text.replace(tag, "VALUE")


@quick
@given(made_of("{{", "}}", "{q}", "{r!s:>3}", "q", " "))
def test_an_f_string_that_is_not_revised_renders_as_before(source):
    template = FString(source)
    assert template.escape(template.text).format(q=1, r=2) == source.format(q=1, r=2)


@quick
@given(st.lists(st.builds(textopt.Demo, JSON, JSON, st.none()), max_size=3))
def test_demos_of_any_json_survive_their_text(demos):
    assert textopt.parse_demos(textopt.format_demos(demos)) == demos


@quick
@given(JSON | st.binary() | st.sets(st.integers() | st.text()) | st.floats() | st.complex_numbers())
def test_any_output_has_a_form_that_can_be_stored(value):
    form = JsonConverter(300)(value)
    assert len(canonical(form).encode()) < 12 * 1000


@quick
@example("0 FEB 10000 0:0")
@given(
    st.text()
    | made_of(
        "Mon, ", "31 ", "Feb ", "99999 ", "2030 ", "25:61:00 ", "GMT", "-", "1", ".", "²", "٣"
    )
)
def test_any_retry_after_header_gives_seconds_or_nothing(header):
    assert isinstance(retry_after(ProviderError(429, retry_after=header)), float | None)


@quick
@given(
    noise=made_of("tone", "facts", ": ", "5", "0", "10", "/", ".", "-", "*", "\n", " ", "GRADES-"),
    grades=st.none() | st.tuples(st.integers(1, 5), st.integers(1, 5)),
)
def test_a_judge_reads_the_grades_after_its_marker_and_no_others(noise, grades):
    async def model(prompt):
        marker = re.findall(r"GRADES-\w{8}", prompt)[-1]
        verdict = f"{marker}\ntone: {grades[0]}\nfacts: {grades[1]}" if grades else ""
        return f"{noise}\n{verdict}\n{noise}"

    judging = textopt.Judge(model, {"tone": "Kind.", "facts": "True."})({"text": "Hi"}, noise)
    if grades:
        assert asyncio.run(judging).value == (sum(grades) - 2) / 8
    else:
        with pytest.raises(textopt.TransientError):
            asyncio.run(judging)


@settings(quick, max_examples=FUZZ // 10 or 30)
@given(
    groups=st.lists(
        st.tuples(st.integers(0, 30), st.integers(0, 2), st.integers(0, 3)), min_size=1
    ),
    seed=st.integers(0, 99),
)
def test_a_split_loses_no_row_and_parts_no_group(groups, seed):
    rows = [{"user": user, "text": f"{user} {n}", "expected": str(to)} for user, n, to in groups]
    try:
        parts = textopt.split(rows, group_by="user", seed=seed)
    except textopt.SetupError:
        assert len({row["user"] for row in rows}) < 20
        return
    sets = parts.training_set, parts.validation_set, parts.test_set
    assert Counter(str(row) for each in sets for row in each) == Counter(set(map(str, rows)))
    assert sum(len({row["user"] for row in each}) for each in sets) == len({g[0] for g in groups})
