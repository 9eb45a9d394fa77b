"""The racing search on prompts as people write them, and on replies as models write them."""

import random
import re
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, strategies as st

import textopt_core as textopt
from textopt_core.engine.replies import proposed_text
from textopt_core.optimizers.racing.blame import Blame
from textopt_core.optimizers.racing.edits import Edit, clash, edited, edits_between
from textopt_core.optimizers.racing.passages import passages, unpaired_tags
from textopt_core.testing import KeywordTask

RULE = re.compile(r"Send \w+ tickets to \w+\.")
MARKDOWN = """\
# Role
You route tickets for Mrs. Okafor. Say "Hello there. Welcome" first.

## Steps
1. Read the whole message. Skip nothing.
   - Signatures are noise.
2. Decide calmly, and where two queues would both do, prefer the
   one that answers sooner.

| Tone | When |
|---|---|
| Warm | Always. Even at night. |

<examples>
<example>
Thanks go nowhere.
</example>
</examples>

````md
```json
{"a": 1}
```
````

{
  "queue": "name"
}

请保持礼貌。不要承诺日期。
Ticket: {ticket}"""


def joined(text, *revisions):
    edits = [edit for each in revisions for edit in edits_between("x", text, each)]
    return edited({"x": text}, edits).get("x", text)


def without(text, words):
    [edit] = [Edit("x", at, each) for at, each in enumerate(passages(text)) if words in each]
    return edited({"x": text}, [edit])["x"]


def search(task, seed, rewrite, /, **options):
    """Run a search whose reflection model returns `rewrite(text, rules that it lacks)`."""

    async def reflect(prompt):
        text = re.search(r"^(`{3,})\n(.*?)\n\1$", prompt, re.DOTALL | re.MULTILINE)[2]
        rules = [rule for rule in RULE.findall(task.revise(prompt)) if rule not in text]
        return f"`````\n{rewrite(text, rules)}\n`````"

    seed = seed if isinstance(seed, dict) else {"system": seed}
    options = {"seed_candidate": seed, "demo_components": [], "reflect": reflect, **options}
    return textopt.optimize(**task.options(**options))


def appended(text, rules):
    return "\n".join([text, *rules])


@given(st.text(' \n\r`~{}[]<>/|-1.)"aA,。', max_size=60))
def test_passages_hold_the_whole_text(text):
    assert "".join(passages(text)).strip() == text.strip()


NEW_LINES = [
    "A new rule. It has two sentences.",
    "<note>\nMind this.\n</note>",
    "<example>\nPraise goes nowhere.\n</example>",
    "```\nx\n```",
    "新的规则。还有一条。",
]


@given(st.data(), st.sampled_from(["\n", "\r\n"]))
def test_lines_added_anywhere_come_back_where_they_were_put(data, newline):
    marks = ["# Role", "## Steps", "| Tone", "<examples>", "<example>\n", "</examples>", "Ticket:"]
    after = MARKDOWN
    for mark in data.draw(st.lists(st.sampled_from(marks), unique=True)):
        at = after.index(mark)
        after = f"{after[:at]}{data.draw(st.sampled_from(NEW_LINES))}\n{after[at:]}"
    before, after = (text.replace("\n", newline) for text in (MARKDOWN, after))
    assert list(filter(None, joined(before, after).split(newline))) == list(
        filter(None, after.split(newline))
    )


@given(st.data())
def test_any_choice_of_edits_leaves_markup_closed_and_words_whole(data):
    pieces = st.sampled_from([*NEW_LINES, "- A point", "1. A step", "", '{\n  "a": 1\n}'])
    own = data.draw(st.lists(pieces, min_size=1, max_size=6))
    before, edits = "\n".join(["Route each ticket.", *own]), []
    for _ in range(2):
        kept = [each for each in own if data.draw(st.booleans())]
        new = data.draw(st.permutations(kept + data.draw(st.lists(pieces, max_size=3))))
        for edit in edits_between("x", before, "\n".join(["Route each ticket.", *new])):
            is_free = edit.stands_alone and not any(clash(edit, other) for other in edits)
            edits += [edit] * (is_free and data.draw(st.booleans()))
    text = edited({"x": before}, edits).get("x", before)
    assert not unpaired_tags(text) and text.count("{") == text.count("}")
    assert text.count("```") == len(re.findall(r"(?m)^```$", text)) and text.count("```") % 2 == 0
    known = " ".join(["Route each ticket point step a", *NEW_LINES])
    assert set(re.findall(r"[^\W\d]+", text)) <= set(re.findall(r"\w+", known))


@pytest.mark.parametrize(
    ("text", "revisions", "expected"),
    [
        (
            "1. Read it.\n2. Answer it.",
            ["1. Read it.\n2. Think.\n3. Answer it.", "1. Read it.\n2. Answer it.\n3. Stop."],
            "1. Read it.\n2. Think.\n3. Answer it.\n4. Stop.",
        ),
        ("5. Great\n1. Poor", ["5. Great\n3. Fair\n1. Poor"], "5. Great\n3. Fair\n1. Poor"),
        (
            "Read the ticket. Answer briefly.",
            ["Read the ticket.\n- Mind parcels\nAnswer briefly."],
            "Read the ticket.\n- Mind parcels\nAnswer briefly.",
        ),
        (
            "Read the ticket.",
            ["Read the ticket.\n```\nx\n```", "Read the ticket. Think first."],
            "Read the ticket. Think first.\n```\nx\n```",
        ),
        (
            "请分类。请简短。",
            ["请分类。退款归账单。请简短。", "请分类。请简短。包裹归物流。"],
            "请分类。退款归账单。请简短。包裹归物流。",
        ),
        (
            "    Read it.\n    Answer it.\n",
            ["    Think.\n    Read it.\n    Answer it.\n"],
            "    Think.\n    Read it.\n    Answer it.\n",
        ),
    ],
    ids=["numbers", "grades", "split line", "after code", "chinese", "indented"],
)
def test_edits_are_joined_as_a_writer_would(text, revisions, expected):
    assert joined(text, *revisions) == expected


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("# Rules\n- Drop this. Keep that.", "Drop", "# Rules\n- Keep that."),
        ("Intro\n\n- Drop this\n- Keep that", "Drop", "Intro\n\n- Keep that"),
        ("1. Drop this\n2. Keep that", "Drop", "1. Keep that"),
        ("Keep that. Ask Mrs. Okafor first.", "Ask", "Keep that."),
        ('Keep that. Say "Hello there. Come in" first.', "Say", "Keep that."),
        ("Keep that.\n<rule>Drop this. And this.</rule>", "Drop", "Keep that."),
        ("Keep that.\n~~~\nDrop this\n~~~", "Drop", "Keep that."),
        (
            "Keep that.\nDrop this sentence, which someone's editor has\nwrapped over two lines.",
            "Drop",
            "Keep that.",
        ),
    ],
)
def test_a_removal_leaves_no_stump(text, words, expected):
    assert without(text, words) == expected


def test_renumbering_restyling_and_rewrapping_are_no_edits():
    after = MARKDOWN.replace("1. ", "- ").replace("2. ", "7) ").replace("the\n   one", "the one")
    assert not edits_between("x", MARKDOWN, after)


@pytest.mark.parametrize("filler", [" ", "\n", "{\n", "Some words. ", "(Some words. ", "<a>\n"])
def test_long_texts_take_no_long_time(filler):
    text = f"Start.{filler * 15_000}End."
    started = time.process_time()
    assert "New rule." in joined(text, proposed_text(textopt.Reply(f"New rule.\n{text}"), text))
    assert time.process_time() - started < 3


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_winner_is_the_users_text_and_the_new_rules(task, newline):
    def rewrite(text, rules):
        lines = "".join(f"1. {rule}\n" for rule in rules)
        return re.sub(r"(?m)^(?=\d+\. Decide)", lines, text.replace("Skip nothing.", ""))

    seed = MARKDOWN.replace("\n", newline)
    result = search(task, seed, rewrite)
    winner = result.best_candidate["system"]
    assert result.test_score == 1
    assert re.findall(r"(?m)^(\d+)\. ", winner) == list("123456789")
    assert re.sub(rf"\d\. {RULE.pattern}{newline}", "", winner).replace("9.", "2.") == seed


@pytest.mark.parametrize(
    "form",
    ["<rule>\n{}\n</rule>", '{{\n  "rule": "{}",\n  "why": "it was asked for by us"\n}}'],
    ids=["tags", "json"],
)
def test_new_markup_is_never_left_open(task, form):
    result = search(task, "Route it.", lambda text, rules: appended(text, map(form.format, rules)))
    assert result.test_score == 1
    for texts, _ in task.rollouts:
        rest = re.sub(r"<rule>[^<]*</rule>|\{\n.*,\n.*\"\n\}", "", texts["system"])
        assert rest.strip() == "Route it."


def test_a_new_table_keeps_its_head(task):
    def rewrite(text, rules):
        head = [] if "| Rule |" in text else ["| Rule |", "|---|"]
        return appended(text, head + [f"| {rule} |" for rule in rules])

    winner = search(task, "Route it.", rewrite).best_candidate["system"]
    assert winner.startswith("Route it.\n| Rule |\n|---|\n| Send")


def test_half_of_a_users_sentence_is_not_pruned_once_it_stands_alone(task):
    own = "Never promise any customer a firm date of arrival, and keep our margins secret always."
    halves = "Never promise any customer a firm date of arrival.\nKeep our margins secret always."
    result = search(task, f"Route it.\n{own}", lambda t, r: appended(t.replace(own, halves), r))
    assert result.test_score == 1 and "margins secret" in result.best_candidate["system"]


def test_a_users_sentence_is_not_lost_for_sharing_a_word_with_the_failures(task):
    own = "\nNever promise a refund."
    seed = f"Route each ticket to a queue.{own}"
    result = search(task, seed, lambda text, rules: appended(text.replace(own, ""), rules))
    assert result.test_score == 1 and own in result.best_candidate["system"]


def test_a_users_sentence_is_not_lost_beside_a_small_fix(task):
    seed = "Route each ticket to a queue.\nAlways answer in French.\nNever promise dates."
    fixed = "Route each ticket to a queue.\nAlways answer in English."
    result = search(task, seed, lambda *_: fixed, run=obeying(lambda text, _: "English" in text))
    assert result.best_candidate["system"] == seed.replace("French", "English")


def test_a_users_sentence_is_not_lost_to_noise(task):
    own, noise = "\nNever promise a date.", random.Random(0)

    async def run(candidate, datum):
        return task.answer(candidate["system"], {}, datum["text"]) if noise.random() > 0.2 else ""

    def rewrite(text, rules):
        return appended(text.replace(own, ""), rules)

    seed = f"Route each ticket to a queue.{own}"
    results = [search(task, seed, rewrite, run=run, seed=n, max_metric_calls=800) for n in range(5)]
    assert sum(own in result.best_candidate["system"] for result in results) >= 4


def test_a_users_sentence_is_not_pruned_for_being_added_to_another_component(task):
    seed = {"system": "Route it.", "style": "Be warm.\nNever promise a date."}
    own = "Never promise a date."
    result = search(
        task,
        seed,
        lambda text, rules: appended(text, rules if own in text else [*rules, own]),
        max_metric_calls=2_000,
    )
    assert result.test_score == 1 and own in result.best_candidate["style"]


def obeying(is_right):
    async def run(candidate, datum):
        return datum["expected"] if is_right(candidate["system"], datum) else "Well, let me see"

    return run


def test_two_lines_that_do_the_same_job_are_not_both_pruned(task):
    lines = ["Output nothing but one label.", "Give only one label."]
    run = obeying(lambda text, datum: "one label" in text)
    result = search(task, "Route it.", lambda text, rules: appended(text, lines), run=run)
    assert result.test_score == 1 and result.best_candidate["system"].count("one label") == 1


@pytest.mark.parametrize(
    "right",
    ["", "\nOutput only one label.", "\nAlways explain yourself in a word.\nThink first."],
    ids=["deleted", "replaced", "reworded beside an addition"],
)
def test_a_misleading_line_of_the_users_can_go(task, right):
    wrong = "\nAlways explain yourself in a paragraph."
    run = obeying(lambda text, datum: right in text and wrong not in text)
    seed = f"Route each ticket to a queue.{wrong}"
    assert search(task, seed, lambda text, _: text.replace(wrong, right), run=run).test_score == 1


@pytest.mark.parametrize("feedback", ["Blame step.reply here.", "问题出在step.reply中"])
def test_the_component_that_the_feedback_names_is_suspected(feedback):
    blame = Blame(SimpleNamespace(instructions=["step", "step.reply"]))
    assert blame.symptom(SimpleNamespace(steps=[], feedback=feedback)).suspect == "step.reply"


def test_a_reply_that_makes_room_under_max_length_is_raced(task):
    padding = "\nOur firm was founded long ago by two sisters." * 4
    seed = "Route each ticket to the queue that will deal with it soonest, and say nothing else "
    seed += "at all, whatever the customer may ask of you." + padding

    def rewrite(text, rules):
        return appended(text.replace(padding, ""), rules)

    assert search(task, seed, rewrite, max_length=len(seed)).test_score > 0.5


def test_rows_that_raise_are_shown_when_all_the_others_score_alike():
    task = KeywordTask(training=200)

    async def run(candidate, datum):
        if "crash" in datum["text"] and "Escape quotes." not in candidate["system"]:
            raise ValueError("bad JSON")
        return datum["expected"]

    async def reflect(prompt):
        line = "Escape quotes." if "bad JSON" in prompt else f"Try {random.Random(prompt).random()}"
        return f"Route it.\n{line}"

    result = search(task, "Route it.", None, run=run, reflect=reflect)
    assert "Escape quotes." in result.best_candidate["system"]
