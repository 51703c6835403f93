"""Multiple choice, from a file's row to the verdict on a response."""

# ruff: noqa: RUF001

import pytest

from tests.commands import passing, printed, rows_read

LISTS = [
    "Which? A. 4 B. 6 C. 7 D. 9",
    "Of points A. and B., which?\nA) 4\nB) 6\nC) 7\nD) 9\nEnd with a letter.",
    r"Which? $\textbf{(A)}\ 4 \qquad\textbf{(B) }6 \qquad\text{(C)}~7 \qquad\mathrm{(D)}\ 9$",
    "Which?\n- **A:** 4\n- **B:** 6\n- **C:** 7\n- **D:** 9",
    "Which? (a) 4, (b) 6, (c) 7, (d) 9",
    "Which?\nA - 4\nB - 6\nC - 7\nD - 9",
    "哪个？A．4　B．6　C．7　D．9",
]
RIGHT = [
    *["ANSWER: C", "The answer is C", "**Answer**: (c)", "the correct option is C, a prime", "答案：Ｃ"],
    *["<answer>C</answer>", r"\boxed{C}", r"\boxed{C. 7}", r"\boxed{\text{Option C}}", r"\boxed{[C]}"],
    *[r"\boxed{7}", r"The answer is $\text{C}$."],
    *["The answer is 7.", '{"answer": "C"}', r"\boxed C", r"\fbox{C}", r"\boxed{7} \boxed{C}"],
    *["Answer: C. 7", "Answer: C. D is 3 * 3.", "Answer: C. (D) is not.", "Answer: C, as A, B, D are not"],
    *[r"<think>\boxed{D}?</think> Answer: C", "<think>D</think>\nC"],
    *[
        "I choose C.",
        "I'll go with option C because it is odd.",
        "C is correct.",
        "So option C is the answer.",
    ],
    *[
        "It's C.",
        "4 is even.\nTherefore, C.",
        "我选C",
        "Option C",
        "**C**",
        "The odd prime is 7.",
        r"\boxed{A} or rather \boxed{C}",
    ],
    *["<answer>The answer is C</answer>", "The answer is C. A wrong answer is D."],
]
WRONG = [
    *[
        "ANSWER: B",
        "The answer is C or D",
        "Answer: C, D",
        "The answer is (C) and (D)",
        "The answer is not C",
    ],
    *[r"\boxed{C. 6}", r"\boxed{C. 7 D. 9}", r"\boxed{B} or \boxed{C}", r"\boxed{CD}", r"\boxed{6}"],
    *[r"Answer: C \boxed{D}", r"\boxed{C - D}", r"\boxed{c(x)}"],
    *["Answer: C) 6", "Answer: C D", "Answer: C; D", "Answer: (C)(D)", "Answer: (C) 7 or (D) 9"],
    *["Answer: C or maybe D", "Answer: C (or D)", "An incorrect answer is C.", "An incorrect option is C"],
    *[r"\boxed{D} \boxed{C}", r"\boxed{A}, \boxed{C}, \boxed{C}", r"\boxed{C. 7 or 9}", r"\boxed{C. 7, D}"],
    *["C) is wrong", "Answer: C\nNo. Answer: 9", r"<think>\boxed{C}?</think> Answer: D"],
    *[r"<think>\boxed{C}</think> Done.", "I choose C or D.", "I choose B. I choose C.", "C is not correct."],
    *["I would not choose C.", "A. 4\nB. 6\nC. 7", "Answer: B\nAnswer: C", "B or C is correct."],
    *["<answer>C or D</answer> Answer: C", "<answer>D</answer><answer>C</answer>"],
]


def asked(row, *flags):
    (read,) = rows_read([row], *flags)
    return read["problem"], read["answer"]


def assert_graded_by_letter(rows):
    graded, _ = printed("verify", [row | {"response": text} for row in rows for text in RIGHT + WRONG])
    assert [row["response"] for row in graded if row["correct"]] == RIGHT * len(rows)


@pytest.mark.parametrize("problem", LISTS)
def test_options_in_the_problem_are_graded_by_letter(problem):
    rows = [
        {"problem": problem, "answer": x}
        for x in ("C", "(c)", "C. 7", r"$\textbf{(C) }7$", "The answer is C")
    ]
    assert [row["problem"] for row in rows_read(rows)] == [problem] * 5
    assert_graded_by_letter(rows)


def test_options_in_the_problem_and_in_a_column_are_listed_once():
    rows = [{"problem": problem, "answer": "C", "choices": [4, 6, 7, 9]} for problem in LISTS]
    assert [(row["problem"], row["answer"]) for row in rows_read(rows)] == [
        (problem + "\n\nPut the letter of the right option in \\boxed{}.", "C") for problem in LISTS
    ]
    assert_graded_by_letter(rows)


def test_other_options_than_the_problems_own_are_listed():
    assert (
        "\nA. A and C\nB. B\n" in asked({"problem": LISTS[0], "answer": "A", "choices": ["A and C", "B"]})[0]
    )


def test_a_gold_that_is_an_options_text_takes_its_letter_or_its_value():
    right, wrong = [r"\boxed{C}", r"\boxed{7}", r"\boxed{\frac{14}{2}}"], [rf"\boxed{{{x}}}" for x in "B68"]
    assert passing({"problem": LISTS[0], "answer": 7}, right + wrong) == right


def test_an_options_text_that_looks_like_a_letter_is_not_one():
    row = {"problem": "p", "options": ["Yeast", "E. coli", "a", "Mould", "Algae"]}
    responses = [r"\boxed{E. coli}", r"\boxed{a}"]
    found = [passing(row | {"answer": gold}, responses) for gold in "ABCE"]
    assert found == [[], responses[:1], responses[1:], []]


@pytest.mark.parametrize(
    ("problem", "gold"), [(LISTS[0], "C. 6"), (LISTS[0], "E"), (LISTS[0], "A, C"), ("Find f(A) + f(B).", "A")]
)
def test_a_gold_that_is_no_option_is_left_to_mathematics(problem, gold):
    row = {"problem": problem, "answer": gold}
    assert asked(row) == (problem, gold)
    (graded,), _ = printed("verify", [row | {"response": r"\boxed{C}"}])
    assert (graded["correct"], graded["decided_by"]) == (False, "native")


def test_a_reward_of_ones_own_gets_the_gold_as_written():
    rows = [{"problem": LISTS[0], "answer": gold, "demo": ""} for gold in ("C. 7", "9 (pens)")]
    assert rows_read(rows, "--reward.function", "tests.rewards:coin") == rows


@pytest.mark.parametrize("column", [{}, {"choices": {"A": "1", "B": "2", "C": "3", "D": "4"}}])
def test_options_after_a_list_of_the_problems_own_are_listed_once_and_are_the_ones_graded(column):
    problem = "How many are even?\n\na) 2\nb) 3\nc) 8\nd) 9\ne) 11\nf) 13\n\nA. 1\nB. 2\nC. 3\nD. 4"
    row, responses = {"problem": problem, "final_answer": "B", **column}, [rf"\boxed{{{x}}}" for x in "B23"]
    assert asked(row)[0].count("D. 4") == 1
    assert passing(row, responses) == responses[:2]


def test_labels_that_are_only_mentioned_after_the_options_are_no_list():
    row = {"problem": "p\nA. 4\nB. 6\nC. 7\nSay (A) or (B).", "answer": "B"}
    assert passing(row, [rf"\boxed{{{x}}}" for x in "467"]) == [r"\boxed{6}"]


def test_a_gold_of_several_letters_gets_its_options_too():
    problem, answer = asked({"problem": "p", "options": [4, 5, 6], "answer": "AC"})
    assert answer == "A, C" and "C. 6\n\nPut the letters of all" in problem


def test_math_verify_still_takes_a_pick_from_the_thinking():
    right = [r"<think>\boxed{C}</think> Done.", r"<think>\boxed{D}</think> Answer: C", r"<think>\boxed{C}"]
    responses = [*right, r"<think>\boxed{C}</think> Answer: D", "I choose C."]
    assert (
        passing({"problem": LISTS[0], "answer": "C"}, responses, "--reward.function", "math-verify") == right
    )


@pytest.mark.parametrize(
    ("response", "letter"),
    [
        (r"so \boxed{E}.", "E"),
        (r"\boxed{\text{(I)}}", "I"),
        (r"\boxed{\textbf{(C) }\frac{1}{2}}", "C"),
        (r"\boxed{(\mathrm{b})}", "B"),
        (r"\boxed{D. f(A) grows}", "D"),
        (r"\boxed{A} or rather \boxed{J}", "J"),
        (r"The answer is B, so \boxed{42}", None),
        (r"\boxed{A, B}", None),
        (r"\boxed{(A) \text{ or } (B)}", None),
        ("The answer is (A). No: the answer is (F).", "F"),
        ("**Answer:** A\n", "A"),
        ("The answer is C because", "C"),
        ("The answer is A lot of work", None),
        ("The answer is Berlin", None),
        ("A is tempting", None),
        ("E. Paris\n", "E"),
        ("A. Rome\nB. Paris", None),
        ("\\boxed{" * 5000, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_letter_that_a_response_picks(response, letter):
    row = {"problem": "p", "options": [f"word {n}" for n in range(10)], "response": response}
    graded, _ = printed("verify", [row | {"answer": gold} for gold in "ABCDEFGHIJ"])
    assert [each["answer"] for each in graded if each["correct"]] == ([letter] if letter else [])


@pytest.mark.parametrize(
    ("said", "gold", "is_right"),
    [
        *[("A lot of work", "(A)", False), ("A prime number", "A", False), ("I think so", "(I)", False)],
        *[("a lot of work", "a", False), ("A which is prime", "(A)", True), ("A square units", "A", True)],
        *[("a meters", "a", True), ("A lot of work", "A lot of work", True)],
    ],
)
def test_with_no_options_a_word_is_not_a_letter(verifier, said, gold, is_right):
    assert verifier.check([f"The answer is {said}"], [gold])[0].correct == is_right
