import pytest

import textopt_core as textopt
from helpers import run
from textopt_core.testing import KeywordTask

ROWS = KeywordTask.rows(40) + [
    {"text": text, "expected": "billing"}
    for text in (
        "Hello, this is Maria Lopez and order A-77431 was charged twice",
        "The blue kettle that you sent me leaks from the lid",
        "My voucher expired yesterday. Always the same!",
        "Can the warranty be extended?",
    )
]
CLEAN = """You route support tickets. Always answer with one queue.
The queues:
- billing
- shipping
1. Send refund tickets to billing.
2. Send parcel tickets to shipping.
If a ticket mentions a password, answer account.
When it is about a crash, answer bugs. Use at most 100 words.
Never answer in JSON."""


def found(added):
    report = textopt.audit(f"{CLEAN}\n{added}", ROWS, seed="Route the ticket.")
    return {finding.code: finding.excerpts for finding in report.findings}


def test_a_general_text_passes():
    assert found("") == {}


@pytest.mark.parametrize(
    ("added", "excerpts"),
    [
        ("Maria Lopez always means billing.", ["Maria Lopez"]),
        ("Look out for A-77431.", ["A-77431"]),
        ("Say a kettle that you sent me leaks is a fault.", ["kettle that you sent me leaks"]),
    ],
)
def test_facts_copied_from_rows_are_pointed_at(added, excerpts):
    assert found(added) == {"copied_facts": excerpts}


def test_a_tail_of_one_row_rules_is_found_but_not_a_single_one():
    rules = [
        "If the ticket mentions a blue kettle, answer shipping.",
        'Tickets with "voucher expired" go to billing.',
        "When the customer asks about the warranty, answer account.",
    ]
    assert found("\n".join(rules)) == {"one_row_rules": rules}
    assert found(rules[0]) == {}


@pytest.mark.parametrize(
    ("added", "code"),
    [
        ("Send the refund tickets to billing!", "repeated_lines"),
        ("Send refund tickets to shipping.", "conflicting_lines"),
        ("Always answer in JSON.", "conflicting_lines"),
        ("Use at most 20 words.", "conflicting_lines"),
    ],
)
def test_repeats_and_conflicts_are_found(added, code):
    [(reported, excerpts)] = found(added).items()
    assert reported == code and added in excerpts


def test_the_seeds_own_words_and_demos_are_not_faults():
    seed = {"system": "You work for Maria Lopez.", "demos": ""}
    demos = textopt.format_demos(textopt.Demo(*row.values()) for row in ROWS[-4:])
    winner = {"system": seed["system"] + "\nSign as Maria Lopez.", "demos": demos}
    assert textopt.audit(winner, ROWS, seed=seed).ok


def test_growth_is_given_in_tokens_and_dollars():
    report = textopt.audit("word" * 500, ROWS, seed="word" * 100, price=textopt.Price(2, 8))
    assert (report.seed_tokens, report.tokens, report.added_cost_usd) == (100, 500, 0.0008)


def test_a_results_summary_has_the_audit_and_the_measured_cost(task):
    async def system(candidate, row):
        textopt.record_usage("task", 1, 1, cost_usd=len(candidate["system"]) * 1e-6)
        return task.answer(candidate["system"], {}, row["text"])

    text = "Send crash tickets to bugs. Send parcel tickets to shipping.\nBe kind to Maria Lopez."

    class OneEdit(textopt.Optimizer):
        async def search(self, search):
            await search.validate(search.derive([search.seed], {"system": text}, "edit"))

    training = task.training_set + ROWS[-4:]
    options = {"training_set": training, "optimizer": OneEdit(), "run_dir": "run"}
    result = run(task, run=system, **options)
    assert "'system' has facts copied from data rows: \"Maria Lopez\"" in str(result)
    assert result.audit.added_cost_usd == pytest.approx((len(text) - 17) * 1e-6)
    assert textopt.load_run("run").audit == result.audit
    assert run(task).audit.ok


def test_a_misnamed_answer_field_is_refused():
    with pytest.raises(textopt.SetupError, match="no row has such a field"):
        textopt.audit(CLEAN, ROWS, expected="label")
