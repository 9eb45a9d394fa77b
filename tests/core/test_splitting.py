import random
import subprocess
import sys
from collections import Counter
from itertools import product

import pytest

import textopt_core as textopt
from helpers import codes, run

PARAPHRASES = [
    ("I still have not received my new card", "I have still not received my new card yet"),
    (
        "Why was an extra fee charged on my transfer?",
        "why was the extra fee charged on my transfer",
    ),
    ("Please help me change the PIN at a cash machine", "Help me change my PIN at a cash machine"),
    ("我的新银行卡到现在还没有寄到", "我的新银行卡现在还没有寄到呢"),
]


def unrelated(count, labels="abcd"):
    rng = random.Random(0)
    words = ["".join(rng.choices("bcdfgklmaeiou", k=6)) for _ in range(2000)]
    texts = (f"I have my {' '.join(rng.sample(words, 6))}" for _ in range(count))
    return [{"text": text, "expected": labels[n % len(labels)]} for n, text in enumerate(texts)]


def side(index):
    return [{"text": pair[index], "expected": "a"} for pair in PARAPHRASES]


def test_paraphrases_across_splits_are_found_and_unrelated_rows_pass():
    rows = unrelated(60)
    assert textopt.check_splits(rows[:40] + side(0), None, rows[40:]).ok
    check = textopt.check_splits(rows[:40] + side(0), test_set=rows[40:] + side(1))
    assert [(leak.twin["text"], leak.row["text"]) for leak in check.leaks] == PARAPHRASES
    assert not check.ok and "4 held-out row(s)" in str(check)


def test_the_check_finds_exact_leaks_repeats_groups_and_missing_classes():
    rows = [row | {"customer": n // 2} for n, row in enumerate(unrelated(40))]
    check = textopt.check_splits(rows[:21], [rows[0], rows[21], rows[21]], group_by="customer")
    assert [leak.is_exact for leak in check.leaks] == [True, False, False]
    assert (check.repeats, check.missing_classes) == (1, {"validation": ["c", "d"]})


@pytest.mark.parametrize("seed", range(5))
def test_split_removes_repeats_keeps_paraphrases_together_and_stratifies(seed):
    rows = unrelated(80) + side(0) + side(1)
    sets = textopt.split(rows + rows[:7], seed=seed)
    assert (sets.repeats_removed, sets.groups, sum(map(len, sets))) == (7, 84, 88)
    for each in sets:
        texts = {row["text"] for row in each}
        assert all((one in texts) == (other in texts) for one, other in PARAPHRASES)
        assert Counter(row["expected"] for row in each)["b"] == pytest.approx(
            len(each) / 4.4, abs=1
        )
    assert textopt.check_splits(*sets).ok
    assert sets == textopt.split(rows + rows[:7], seed=seed) != textopt.split(rows, seed=seed + 1)


def test_a_rare_class_reaches_every_set_and_one_too_small_is_named():
    rows = unrelated(1005, ["common"] * 1000 + ["rare"] * 3 + ["tiny"] * 2)
    sets = textopt.split(rows, validation=20, test=20)
    assert all(any(row["expected"] == "rare" for row in each) for each in sets)
    assert sets.small_classes == ["tiny"] and '"tiny"' in str(sets)
    assert any(row["expected"] == "tiny" for row in sets.training_set)


def templated(count, classes):
    words = [row["text"] for row in unrelated(classes)]
    return [
        {"text": f"Dear team, about order {n}: {words[n % classes]}", "expected": n % classes}
        for n in range(count)
    ]


GRID = [
    {"text": " ".join(f"slot{n}{'xy'[v]}" for n, v in enumerate(values)), "expected": values[0]}
    for values in product((0, 1), repeat=9)
]
FRAMES = [
    {"text": f"{frame['text']} {row['text'].split()[-1]}", "expected": row["expected"]}
    for frame, row in product(unrelated(12)[8:], unrelated(8))
]
BOILERPLATE = [
    {"text": row["text"], "order": n, "expected": row["expected"]}
    for n, row in enumerate(unrelated(55) * 210)
]


@pytest.mark.parametrize(
    "rows",
    [templated(40, 8), templated(300, 30), templated(2000, 4), GRID, FRAMES, BOILERPLATE],
    ids=["few", "many classes", "many rows", "grid", "frames", "boilerplate"],
)
def test_templated_rows_do_not_collapse(rows):
    size = min(200, len(rows) // 4)
    sets = textopt.split(rows, validation=size, test=size)
    assert not sets.missing_classes and sets.groups >= 20
    assert len(sets.test_set) == len(sets.validation_set) == size


def test_the_engine_splits_and_checks_with_the_same_code(task):
    leaky = {"training_set": task.training_set + side(0), "test_set": task.test_set + side(1)}
    assert "near_duplicates" in codes(run(task, **leaky))
    assert "near_duplicates" not in codes(run(task))
    rows = [*task.rows(80) * 2, {"text": "Where is the office?", "expected": "other"}]
    result = run(task, training_set=rows, validation_set=None, test_set=None)
    assert sum(result.split_sizes.values()) == 81
    assert '80 exact repeat(s) were removed. The test set has no row of "other"' in str(result)


def test_splitting_imports_no_numpy():
    code = (
        "import sys, textopt_core as t; t.split([f'row {n} of {n % 7}' for n in range(300)]); "
        "assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"test": 1.5}, "share"),
        ({"test": 0.5, "validation": 0.5}, "leave none"),
        ({"expected": "label"}, "no row has such a field"),
        ({"group_by": "customer"}, "no field 'customer'"),
        ({"group_by": lambda row: [1]}, "group_by must give each row a hashable"),
        ({"group_by": lambda row: 1}, "None of the 1 group"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(textopt.SetupError, match=cause):
        textopt.split(unrelated(20), **options)
