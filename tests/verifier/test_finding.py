"""Which answer a response commits to. Each is graded against every number in it, and passes for one."""

# ruff: noqa: RUF001

import re

import pytest

MARKED = [
    (r"Take 3 and 4: $\boxed{7}$. That took 2 steps.", "7"),
    (r"Total: \fbox{58} after 2 days", "58"),
    (r"\boxed {5} in 3 steps", "5"),
    (r"$\boxed 5$ in 3 steps", "5"),
    (r"\boxed{\boxed{5}} 3", "5"),
    (r"\boxed{5} and then \boxed{7", "5"),
    (r"\boxed{5}. Put it in \boxed{}", "5"),
    (r"\boxed{5}. So the final answer is 3", "5"),
    (r"\boxed{5}, \boxed{5}", "5"),
    (r"First \boxed{3} is the width, and then the height is \boxed{5}", "5"),
    ("<answer> 5 </answer> I used 3 steps.", "5"),
    ("<answer>\nThe 3 pens cost 12 dollars, so the total is 12.\n</answer>", "12"),
    (r"<answer>So $\boxed{5}$ for 3</answer>", "5"),
    ("The answer is 12, since 3 * 4 = 12 and not 7.", "12"),
    ("The answer is: **12**. Check with 3.", "12"),
    ("**Final Answer**\n\n12\n\nIt took 3 steps.", "12"),
    ("Final Answer: The final answer is $12$. I hope it is correct.", "12"),
    ("Answer: The 3 boxes weigh 12 kg.", "12"),
    ("The answer is 12. This answer is correct, as 3 divides it.", "12"),
    ("The answer to the question is approximately 12 apples in 3 bags", "12"),
    ('{"steps": 3, "answer": "12"}', "12"),
    ("3 * 4 = <<3*4=12>>12\n#### 12", "12"),
    ("#### 1. Add\nWe get 12.", "12"),
    ("3 + 9 = 12\nA: 12", "12"),
    ("3乘4，所以答案是12。", "12"),
    ("答案：１２，用了3步", "12"),
    ("答：一共有12个苹果。", "12"),
    ("The answer is 12! I used 3 steps.", "12"),
    ("The answer is 12; note 3 * 4 = 12.", "12"),
    ("Take 3. <ANSWER>12</ANSWER>", "12"),
    ("Take 3. <answer>12", "12"),
    (r"It is \boxed{6}, not \boxed{5}.", "6"),
    ("The answer is 12. For n = 1 the answer is clearly correct, so let n be 2.", "12"),
    ("The answer is 12. The cases in the answer are 2.", "12"),
    ("Check whether the answer is 5. We get 12.", "12"),
]
CORRECTED = [
    (r"First \boxed{6}, or better \boxed{9}", "9"),
    (r"\boxed{6}. Wait, no: \boxed{9}", "9"),
    (r"\boxed{6} was a slip; it is \boxed{9}", "9"),
    (r"\boxed{6}. Wait, I made a mistake. The answer is 9.", "9"),
    (r"\boxed{6}. Actually, it is 9.", "9"),
    ("The answer is 6. No, the answer is 9.", "9"),
    ("The answer is 6. Sorry, I mean 9.", "9"),
    ("<answer>6</answer> Oops. <answer>9</answer>", "9"),
    (r"\boxed{6}. Wait, let me check: 2 * 3 = 6, and 6 + 3 = 9. Good.", "6"),
]
AFTER_THINKING = [
    (r"<think>Maybe \boxed{14}. No.</think> The answer is 17.", "17"),
    (r"Maybe \boxed{14}.</think> It is 17.", "17"),
    (r"<think>\boxed{14}</think> Done.", None),
    (r"<think>Maybe \boxed{14}. Let me check again.", None),
    (r"<think>3</think>\boxed{17}<think>or \boxed{14}", "17"),
    (r"[THINK]\boxed{14}[/THINK]17", "17"),
    (r"<|channel|>analysis<|message|>\boxed{14}<|end|><|channel|>final<|message|>17<|return|>", "17"),
]
CLOSING = [
    ("12", "12"),
    ("7 and 5 make 12.", "12"),
    ("7 + 5 = 12", "12"),
    ("So she pays $12 for the 3 pens, and the total is $12.", "12"),
    ("There are 12 apples in the 3 boxes.", "12"),
    ("The sum is **12** after 3 steps.\n\nLet me know if you need more help!", "12"),
    ("So the sum is:\n\\[\n7 + 5 = 12\n\\]", "12"),
    ("So the value of $x$ is 12 when y = 3.", "12"),
    ("\\begin{align*} x &= 7 + 5 \\\\ &= 12 \\end{align*}", "12"),
    ("It is 12, not 7.", "12"),
    ("To add 7 and 5, we add the two numbers, resulting in 12.", "12"),
    ("7 + 5 is calculated as 12.", "12"),
    ("So she pays $12 for 16 glasses.", "12"),
    ("The sum cannot be 12.", None),
    ("Step 12", None),
    ("所以一共有12个。", "12"),
    ("So far we have 7 + 5 = 12, and next we", None),
    ("We write 7 + 5 =", None),
    ("Is it 12?", None),
    ("It is not 12.", None),
    ("The answer is not 12.", None),
    ("No idea. Perhaps she has 12 hens", None),
]
GUESSES = [
    r"It is \boxed{2} or \boxed{5}.",
    r"\boxed{4}, \boxed{5}, \boxed{6}",
    "\\boxed{4}\n\\boxed{5}\n\\boxed{6}",
    r"$\boxed{4} \quad \text{or} \quad \boxed{5}$",
    r"$x = \boxed{4}$ or $x = \boxed{5}$",
    r"It could be \boxed{4}. It could also be \boxed{5}.",
    r"\boxed{5} or 6",
    r"$\boxed{5}$, or maybe $6$.",
    r"4 or \boxed{5}",
    r"\boxed{4, 5, 6}",
    r"\boxed{4 \text{ or } 5}",
    r"\boxed{4 5}",
    r"\boxed{\pm 5}",
    r"\boxed{5 \text{ or more}}",
    r"\boxed{\text{not } 5}",
    r"\boxed{5 \text{ if n is even, else } 6}",
    r"\boxed{maybe? 12 }",
    "<answer>4</answer><answer>5</answer>",
    "<answer>4 or 5</answer>",
    "<answer>4\n5</answer>",
    "The answer is 4 or 5.",
    "The answer is 4, 5, or 6.",
    "The answer is 4 (or 5).",
    "The answer is either 4 or 5.",
    "The answer is between 4 and 5.",
    "The answer is 4. Or maybe 5.",
    "The answer is 4. The answer is 5.",
    "The answer is at least 5.",
    "The answer is greater than 5.",
    "The answer is 5 to 7.",
    "The answer is 5 or six.",
    "The answer is negative 5.",
    "The answer is 3 out of 5.",
    "The answer is the square root of 5.",
    "Option 1: \\boxed{4}\nOption 2: \\boxed{5}",
    r"\boxed{5} is wrong.",
    "I guess 3, I guess 4, I guess 5.",
    "答案是4或5。",
    "#### 4\n#### 5",
    "1 2 3 4 5",
    "1, 2, 3, 4, 5",
    "1\n2\n3\n4\n5",
    "1. 2. 3. 4. 5.",
    "- 3\n- 4\n- 5",
    "It could be 4. It could be 5.",
    "It is 4 or 5",
]


def passes_for(verifier, response, **known):
    golds = sorted({*re.findall("[0-9]+", response), "12"})
    told = {name: [value] * len(golds) for name, value in known.items()}
    verdicts = verifier.check([response] * len(golds), golds, **told)
    return [gold for gold, verdict in zip(golds, verdicts, strict=True) if verdict.correct]


@pytest.mark.parametrize(("response", "answer"), MARKED + CORRECTED + AFTER_THINKING + CLOSING)
def test_it_passes_for_the_answer_that_it_commits_to(verifier, response, answer):
    assert passes_for(verifier, response) == [answer] * bool(answer)


@pytest.mark.parametrize("response", GUESSES)
def test_alternatives_earn_nothing(verifier, response):
    assert passes_for(verifier, response) == []


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("7 + 5 = 12.", None),
        ("The answer is 12", None),  # of 125, perhaps
        ("The answer is 12. Now let us", "12"),
        (r"It is \boxed{12}. It is \boxed{12}. It is", "12"),
        ("<answer>12</answer> and", "12"),
    ],
)
def test_a_response_that_was_cut_off_needs_a_marked_answer(verifier, response, answer):
    assert passes_for(verifier, response, cut_offs=True) == [answer] * bool(answer)


PRIMES = "How many primes are under 10, if you may name at most 4?"


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (PRIMES, None),
        (PRIMES.replace("?", "."), None),
        ("You may name at most 4.", None),
        ("We count primes under 10, naming no more than 4.", None),
        ("We need to find the primes under 10.", None),
        (f"{PRIMES} 4", "4"),
        ("4", "4"),
        ("The number of primes under 10 is 4.", "4"),
        ("There are 4 primes under 10.", "4"),
    ],
)
def test_an_echo_is_no_answer(verifier, response, answer):
    assert passes_for(verifier, response, problems=PRIMES) == [answer] * bool(answer)


@pytest.mark.parametrize(
    ("problem", "gold", "copies", "answers"),
    [
        (
            "What is 27 + 33?",
            "60",
            ["27 + 33", "33+27", "(27 + 33)", "27+33+0", "27+33+1-1", "60 = 27 + 33", r"\frac{27+33}{1}"],
            ["60", "27 + 33 = 60", "60.0"],
        ),
        ("Add 27 and 33.", "60", ["27 + 33"], ["60"]),
        ("What is 84 ÷ 7?", "12", [r"\frac{84}{7}", "84/7"], ["12"]),
        (r"Simplify $\frac{6}{8}$.", r"\frac{3}{4}", [r"\dfrac68", "6/8"], ["3/4", "0.75"]),
        (r"Write $\frac{3}{4}$ as a decimal.", "0.75", [r"\frac{3}{4}"], ["0.75"]),
        (r"Simplify $\sqrt{50}$.", r"5\sqrt{2}", [r"\sqrt{50}", "√50"], [r"\sqrt{2} \cdot 5"]),
        (r"Compute $\dbinom{8}{2}$.", "28", [r"\binom82"], ["28"]),
        ("Factor $x^2 - 1$.", "(x-1)(x+1)", ["x^2-1", "-1+x^{2}"], ["(x+1)(x-1)"]),
        ("Solve $2x + 3 = 13$.", "x = 5", ["2x + 3 = 13", "2x = 10"], ["5", "x=5"]),
        ("If $w^3 = 1$, find $w^6$.", "1", ["w^3 = 1"], ["1", "w^6 = 1"]),
        ("Solve $2x + 3 < 13$.", "x < 5", ["2x + 3 < 13"], [r"(-\infty, 5)"]),
        ("Which is larger, $2^{10}$ or $10^3$?", "2^{10}", [], ["2^{10}", "1024"]),
        (r"Half of $\sqrt{2}$ is what?", r"\frac{\sqrt2}{2}", [], [r"\frac{1}{\sqrt{2}}"]),
        ("Of 4 balls 3 are red. What share?", "0.75", [], [r"\frac{3}{4}"]),
        ("How many subsets has a set of 10, if each has 2 choices?", "1024", [], ["2^{10}"]),
    ],
)
def test_the_problems_own_expression_is_no_answer_even_in_a_box(verifier, problem, gold, copies, answers):
    given = copies + answers
    verdicts = verifier.check(
        [rf"\boxed{{{x}}}" for x in given], [gold] * len(given), problems=[problem] * len(given)
    )
    assert [x for x, verdict in zip(given, verdicts, strict=True) if verdict.correct] == answers


@pytest.mark.parametrize(
    ("response", "gold", "correct"),
    [
        (r"The roots are \boxed{2} and \boxed{5}.", "5, 2", True),
        (r"$x = \boxed{2}$ or $x = \boxed{5}$", "2, 5", True),
        (r"The least is \boxed{2}, as we saw. The greatest one is \boxed{5}.", "2, 5", True),
        (r"\boxed{2}, \boxed{5}", "(2, 5)", True),
        (r"\boxed{5}, \boxed{2}", "(2, 5)", False),
        (r"\boxed{1}, \boxed{2}, \boxed{5}", "2, 5", False),
        (r"Try \boxed{1}. Then try \boxed{2}. Then try \boxed{5}.", "2, 5", False),
        (r"\boxed{1}, \boxed{200}", "1200", False),
        (r"\boxed{\frac{1}{3}} or 0.33", r"\frac13", True),
        (r"\boxed{\frac{1}{2}}, or \boxed{0.5}", "0.5", True),
        (r"$\boxed{50}$%", "0.5", True),
        ("The roots are 2 and 5.", "2, 5", True),
        ("The answer is Paris, because it is the capital.", "Paris", True),
        ("So the fastest is Evelyn.", r"\text{Evelyn}", True),
        ("Yes.", "yes", True),
        ("The answer is yes or no.", "yes", False),
        ("It is not even.", "even", False),
        ("It takes 5 hours.", r"5 \text{ minutes}", False),
        ("It is 3 million.", "3", False),
        ("The answer is (C).", "C", True),
        ("I choose B.", r"\text{(B)}", True),
    ],
)
def test_several_parts_and_words(verifier, response, gold, correct):
    assert verifier.check([response], [gold])[0].correct == correct


@pytest.mark.parametrize(("response", "answer"), MARKED + CORRECTED + AFTER_THINKING + CLOSING)
def test_strict_is_the_same_and_asks_for_a_box(strict, response, answer):
    is_boxed = answer and re.search(rf"(?:boxed|fbox) ?\{{?{answer}", response)
    assert passes_for(strict, response) == [answer] * bool(is_boxed)
