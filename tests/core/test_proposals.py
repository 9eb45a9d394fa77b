import pytest
from hypothesis import given, strategies as st

import textopt_core as textopt
from helpers import codes, run
from textopt_common.templates import FString
from textopt_core.engine.reflection.evidence import render_records
from textopt_core.engine.reflection.prompts import fenced
from textopt_core.engine.reflection.replies import UnusableReply, proposed_text

CURRENT = "Classify the ticket."
WITH_CODE = 'Answer like this:\n```json\n{"a": 1}\n```\nBe brief.'
WITH_PLAIN_BLOCK = "Classify the ticket, in this form:\n```\nlabel: x\n```\nAdd nothing."


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Be brief.", "Be brief."),
        ("```\nBe brief.\n```", "Be brief."),
        ("```Be brief.```", "Be brief."),
        ("```text\r\nBe\r\nbrief.```", "Be\nbrief."),
        ("Sure!\n```markdown\nBe brief.\n```\nIt is shorter now.", "Be brief."),
        ("The failures are about length.\n\n```\nBe brief.\n```", "Be brief."),
        ("Old:\n```\nClassify the ticket.\n```\nNew version:\n```\nBe brief.\n```", "Be brief."),
        ("<think>```\nno\n```</think>\n```\nBe brief.\n```", "Be brief."),
        ("musing</think>Be brief.", "Be brief."),
        ("<instruction>Be brief.</instruction>", "Be brief."),
        ("Instruction: Be brief.", "Be brief."),
        ("```markdown\nInstruction:\nBe brief.\n```", "Be brief."),
        (
            "Here is the improved prompt:\n\nBe brief.\n\nThis revised prompt is shorter.",
            "Be brief.",
        ),
        ("Use `x` or ```y``` here.", "Use `x` or ```y``` here."),
        *[(own, own) for own in (WITH_CODE, WITH_PLAIN_BLOCK, "Reply as:\n```\nA\n```")],
        *[(f"```\n{own}\n```", own) for own in (WITH_CODE, WITH_PLAIN_BLOCK)],
        *[(f"Here is the revision.\n````\n{own}\n````", own) for own in (WITH_CODE, "a\n```\nb")],
    ],
)
def test_the_proposal_is_found_whole(reply, expected):
    assert proposed_text(textopt.Reply(reply), CURRENT) == expected


@pytest.mark.parametrize(
    ("current", "added", "form"),
    [
        ("<role>\nClassify it.\n</role>", "Be brief.", "```xml\n{}\n```\nThis adds a rule."),
        ("<role>\nClassify it.\n</role>", "Be brief.", "I added a rule.\n```xml\n{}\n```"),
        (CURRENT, "Be brief.", "```\n{}\n```\n\nI added:\n```\nBe brief.\n```"),
        (CURRENT, "Be brief.", "The runs show:\n```\nInput: x\n```\nSo:\n```\n{}\n```"),
        (CURRENT, "Be brief.", CURRENT + "\n\nThe improved prompt:\n```\n{}\n```"),
        (CURRENT, "Say:\n```\nSure, it is on its way.\n```\nBe kind.", "```\n{}\n```"),
        (CURRENT, "Here is the reply template:\n```\nDear X\n```", "{}"),
        (CURRENT, "Use this updated message:\nDear X", "{}"),
        ("```\n{q}\n```\nClassify the above.", "Be brief.", "{}"),
        ('Answer:\n```json\n{"a": 1}```', "Be brief.", "```\n{}\n```"),
        ('Answer:\n```python title="a"\nf()\n```', "Be brief.", "```\n{}\n```"),
    ],
)
def test_a_reply_that_extends_the_prompt_is_found_whole(current, added, form):
    text = f"{current}\n{added}"
    assert proposed_text(textopt.Reply(form.format(text)), current) == text


def test_talk_in_another_language_is_left_out():
    reply = "Voici la consigne :\n```\nChoisissez une file pour chaque message.\n```\nVoilà !"
    assert proposed_text(textopt.Reply(reply), "Classez.").startswith("Choisissez")


def test_a_reply_gets_the_line_ends_of_the_prompt(task):
    seed = {"system": "Route it.\r\nBe brief.\r\n", "demos": ""}
    result = run(task, seed_candidate=seed, reflect=lambda prompt: "Route it.\nBe brief.")
    assert "repeats candidate 0" in result.candidates[1].reason


def test_a_prompt_that_speaks_of_thinking_keeps_its_tags():
    text = "Reason in <think></think> tags, then answer."
    assert proposed_text(textopt.Reply(fenced(text)), "Use <think> tags.") == text


@given(st.text("ab`\n {}"))
def test_any_text_in_the_fence_that_we_write_comes_back(text):
    text = f"a{text}b"
    assert proposed_text(textopt.Reply(fenced(text)), CURRENT) == text


@given(st.lists(st.sampled_from(["```", "\n", "a", "<think>", "</think>", "New prompt:", "json"])))
def test_the_parser_gives_text_or_a_reason(parts):
    try:
        assert proposed_text(textopt.Reply("".join(parts)), CURRENT).strip()
    except UnusableReply as reason:
        assert "token limit" in str(reason)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        None,
        "```\n```",
        "```\nSend refund tickets to",
        f"```\n{WITH_CODE}",
        "<think>Let me see",
        textopt.Reply("Send refund tickets to billing.", truncated=True),
    ],
)
def test_empty_and_cut_off_replies_are_rejected_unpaid_with_a_hint(task, reply):
    result = run(task, reflect=lambda prompt: reply)
    assert {texts["system"] for texts, _ in task.rollouts} == {"Route the ticket."}
    assert (result.stop_reason, result.reflection_calls) == ("no_new_proposals", 12)
    assert {"reflections_cut_off", "no_proposals"} <= set(codes(result))


def test_content_blocks_are_joined_without_the_reasoning(task):
    blocks = [
        {"type": "thinking", "thinking": "hm", "text": "hm"},
        {"type": "text", "text": "Send refund tickets "},
        "to billing.",
    ]
    assert run(task, reflect=lambda p: blocks).candidates[1].texts["system"] == (
        "Route the ticket.\nSend refund tickets to billing."
    )


@pytest.mark.parametrize(
    ("reply", "options", "reason"),
    [
        ("Route it.", {}, "lost the template variable {text}"),
        (" Route {text}\n", {}, "repeats candidate 0"),
        ("Route {text} with care.", {"max_length": 15}, "max_length is 15"),
        ("{text}\n### Run 1\nInput: x", {}, "repeats the reflection prompt"),
    ],
)
def test_proposals_are_checked_before_any_rollout(task, reply, options, reason):
    seed = {"system": "Route {text}", "demos": ""}
    result = run(task, seed_candidate=seed, reflect=lambda prompt: reply, **options)
    assert reason in result.candidates[1].reason
    assert all(texts == seed for texts, _ in task.rollouts)


def test_the_text_is_never_cut_and_the_evidence_is(task):
    text = "Route the ticket. " * 10_000
    score = lambda datum, output: textopt.Score(0, feedback="why " * 100_000)  # noqa: E731
    run(
        task,
        seed_candidate={"system": text, "demos": ""},
        score=score,
        guidance="Write in French.",
        optimizer=textopt.GepaOptimizer(minibatch_size=8, max_iterations=1),
    )
    [prompt] = task.prompts
    assert text in prompt and "Write in French." in prompt
    assert 45_000 < len(prompt) - len(text) < 51_000
    assert prompt.count("### Run") == 8


@given(st.lists(st.dictionaries(st.text(max_size=5), st.text(), max_size=3)), st.integers(1, 500))
def test_evidence_keeps_within_its_limit(records, limit):
    assert len(render_records(records, limit)) <= limit


def test_a_users_prompt_builder_writes_the_prompt(task):
    def builder(request):
        return f"Mine.\n{fenced(request.text)}\n{request.evidence}"

    assert run(task, prompt_builder=builder).best_score == 1
    assert all(prompt.startswith("Mine.") for prompt in task.prompts)


def test_an_adapter_can_propose_without_a_reflection_model(task):
    options = task.options(reflect=None, optimizer=textopt.GepaOptimizer())
    options["adapter"].propose = lambda request: request.text + "\nSend refund tickets to billing."
    assert textopt.optimize(**options).best_score == 4 / 16


@given(st.text('{}q a:!\n"', max_size=20), st.text("{}a ", max_size=4))
def test_only_the_seeds_variables_are_live_in_an_f_string(before, after):
    template = FString("Ask {q}")
    text = f"{before.replace('q', 'x')} {{q}} {after}"
    assert template.check(text) is None
    assert template.escape(text).format(q="VALUE") == text.replace("{q}", "VALUE")


@pytest.mark.parametrize("source", ["{{q}} is {q}", "{{{q}}}", '{{"a": {q}}}', "{q!r:>5} {{}}"])
def test_an_f_string_survives_being_shown_and_escaped(source):
    template = FString(source)
    assert template.escape(template.text) == source
    assert "lost" in template.check("only a literal {{q}}")


@given(st.lists(st.tuples(st.text(), st.text())))
def test_no_text_breaks_out_of_a_demo(pairs):
    demos = [textopt.Demo(*pair) for pair in pairs]
    assert textopt.parse_demos(textopt.format_demos(demos)) == demos


def test_fill_leaves_other_braces_alone():
    assert textopt.fill('{q} {"a": 1} {} {other} }', q="{other}") == '{other} {"a": 1} {} {other} }'


@pytest.mark.parametrize(
    "reply", ["~~~text\nBe kind.\n~~~", '"""Be kind."""', 'Sure:\n"""\nBe kind.\n"""']
)
def test_tildes_or_triple_quotes_around_a_proposal_are_removed(reply):
    assert proposed_text(textopt.Reply(reply), "Be brief.") == "Be kind."


def test_triple_quotes_that_the_prompt_uses_stay():
    text = '"""{ticket}""" is a ticket. Reply in """quotes"""'
    assert proposed_text(textopt.Reply(text), "Route {ticket}.") == text
