"""The user's own sentences stay, unless changing one is shown to help."""

import pytest
from hypothesis import given, strategies as st

import textopt_core as textopt
from textopt_core.engine.reflection.edits import Rewrite, diff_in, patched
from textopt_core.testing import KeywordTask
from textopt_core.utils.passages import joined, lost_passages, passages

REWRITERS = [
    textopt.RacingOptimizer(),
    textopt.GepaOptimizer(),
    textopt.SimbaOptimizer(),
    textopt.OproOptimizer(),
    textopt.MiproOptimizer(),
    textopt.RandomSearchOptimizer(),
]
each_optimizer = pytest.mark.parametrize("optimizer", REWRITERS, ids=lambda o: type(o).__name__)
RULE = "Never promise a refund."
LONG = "\n".join(
    [
        "# Role",
        "<policy>",
        *(f"- Policy {n} is about item {n * 7}." for n in range(60)),
        "</policy>",
        RULE,
    ]
)
RULES = "Send parcel tickets to shipping.\nSend crash tickets to bugs."


def search(seed, reflect, optimizer=None, task=None, **changes):
    options = (task or KeywordTask()).options(
        seed_candidate={"system": seed}, demo_components=[], reflect=reflect, optimizer=optimizer
    )
    return textopt.optimize(**options | changes)


@each_optimizer
@pytest.mark.parametrize(
    "reply",
    [
        f"```\n# Role\n<policy>\n[... existing policies unchanged ...]\n</policy>\n{RULES}\n```",
        f"```\n# Role\n\uff08\u4ee5\u4e0b\u540c\u3058\uff09\n{RULES}\n```",
        f"Add these lines:\n```\n{RULES}\n```",
        f"```diff\n {RULE}\n+" + RULES.replace("\n", "\n+") + "\n```",
        f"--- a/prompt\n+++ b/prompt\n@@ -1 +1,3 @@\n {RULE}\n+" + RULES.replace("\n", "\n+"),
    ],
    ids=["elided", "elided in Japanese", "new lines", "diff", "bare diff"],
)
def test_a_partial_reply_is_applied_as_an_edit(optimizer, reply):
    result = search(LONG, lambda prompt: reply, optimizer)
    assert result.best_candidate["system"].split() == f"{LONG} {RULES}".split()


@each_optimizer
@pytest.mark.parametrize(
    ("own", "reworded"),
    [
        (RULE, "You may promise a refund."),
        ("Versprich niemals eine Erstattung.", "Versprich gern eine Erstattung."),
        ("返金を約束しないでください。", "返金を約束してもかまいません。"),
        (RULE, ""),
    ],
)
def test_a_change_that_fixes_no_row_is_undone_and_the_rest_is_kept(optimizer, own, reworded):
    seed = f"Route the ticket.\n{own}\nAnswer with one word."
    result = search(seed, lambda prompt: f"{seed.replace(own, reworded)}\n{RULES}", optimizer)
    assert result.best_candidate["system"].split() == f"{seed} {RULES}".split()
    assert "Your text" not in str(result)


@each_optimizer
def test_only_the_change_that_helps_is_made_and_the_summary_lists_it_first(optimizer):
    task, harmful = KeywordTask(), "Always answer in Latin."
    seed = f"Route the ticket. {harmful}\n{RULE}\nBe polite.\nAnswer with one word."

    async def run(candidate, row):
        return "nescio" if harmful in candidate["system"] else row["expected"]

    reply = "Route the ticket.\nYou may promise a refund.\nAnswer with one word."
    result = search(
        seed,
        lambda prompt: reply,
        optimizer,
        task,
        adapter=textopt.FunctionAdapter(run, task.score),
    )
    if isinstance(optimizer, textopt.SimbaOptimizer):  # it only ever appends rules
        assert result.best_id == 0
        return
    assert result.best_candidate["system"] == seed.replace(f" {harmful}", "")
    assert str(result).splitlines()[1] == f"  Your text  'system' no longer says: \"{harmful}\""


def test_a_cap_below_the_seeds_length_permits_cutting_it():
    result = search(LONG, lambda prompt: RULES, max_length=100)
    assert result.best_candidate["system"] == RULES and RULE in str(result)


def test_new_rules_like_those_of_the_seed_are_additions():
    seed = "\n".join(f"Send {word} tickets to shipping." for word in ("boat", "van", "bike", "jet"))
    rewrite = Rewrite(seed, "Send parcel tickets to shipping.", seed)
    assert rewrite.text() == f"{seed}\nSend parcel tickets to shipping."


def test_added_text_may_be_cut_but_is_not_lost_to_a_mark_of_omission():
    text = "\n".join([RULE, *(f"Rule {n} of a search." for n in range(4))])
    assert Rewrite(text, RULE, RULE).text() == RULE
    addition = "A long new rule that makes up much of the reply."
    assert Rewrite(text, f"{RULE}\n(as before)\n{addition}", RULE).text() == f"{text}\n{addition}"


def test_other_line_breaks_add_no_copy_of_the_text():
    seed = "Route the ticket to the queue\nthat fits it best. Be brief\nand polite."
    assert Rewrite(seed, " ".join(seed.split()) + "\nNew.", seed).text() == f"{seed}\nNew."


@pytest.mark.parametrize(
    ("diff", "expected"),
    [
        ("@@\n A.\n+New.", "A.\nNew.\n- b\n- c. d."),
        ("@@\n-- b\n+- B", "A.\n- B\n- c. d."),
        ("@@\n- b\n+- new", "A.\n- b\n- new\n- c. d."),
        ("@@\n-d.\n+e.\n@@\n+Last.", "A.\n- b\n- c.\ne.\nLast."),
        ("@@\n-Not there.", None),
    ],
)
def test_a_diff_is_placed_by_its_lines(diff, expected):
    text = "A.\n- b\n- c. d."
    assert patched(text, diff_in(f"```diff\n{diff}\n```", text)) == expected


def test_a_text_of_bullets_is_no_diff():
    assert diff_in("```\n+ Be brief.\n+ Be kind.\n```", "+ Be brief.") is None
    assert diff_in("- Be brief.\n- Be kind.", "Route it.") is None


PIECES = st.lists(
    st.sampled_from(
        ["A b.", "C d", "- e f", "1. g!", "```", "{", "}", "文。", "…", "\n", "\n\n", " "]
    )
).map("".join)


@given(PIECES)
def test_passages_join_to_the_same_text(text):
    assert joined(passages(text)) == text.strip()


@given(PIECES, PIECES)
def test_no_reply_loses_a_passage_of_the_seed(seed, reply):
    assert lost_passages(seed, Rewrite(seed, reply, seed).text()) == []


def test_a_sentence_that_moves_to_a_new_line_is_not_lost():
    assert lost_passages("Be brief. - Be kind", "Be brief.\n- Be kind") == []
    assert lost_passages("Be brief. 1. Be kind", "Be brief.\n1. Be kind") == []
