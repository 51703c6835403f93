"""What the model is shown: the whole problem, its chat, and the template."""

import re

import pyarrow.parquet
import pytest

from fest_fast import evaluate
from tests.commands import AS_SEEN, one_step, refusal, rows_and_notes, rows_read, sections, trained_on
from tests.tiny import TEMPLATE

NO_SYSTEM = "--data.keep_system_messages", "false"


def chat(*turns):
    return [dict(zip(("role", "content"), turn.split(" ", 1), strict=True)) for turn in turns]


def column(name, source, *flags):
    return [row[name] for row in rows_read(source, *flags)]


@pytest.fixture
def prompt(save, family_folder):
    """A row's, under the tiny template, and with a tokenizer that loses no text."""
    model = "--model", family_folder("smollm2"), "--data.template", save(TEMPLATE, "tiny.jinja")
    return lambda row, *flags: sections([row], *model, *flags)[AS_SEEN]


TURNS = chat("system so", "user say 1", "assistant 1", "user say 2")


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        ([], "<s> system so "),
        (["--data.system_prompt", "9"], "<s> system so "),
        (NO_SYSTEM, "<s> "),
        (["--data.system_prompt", "9", *NO_SYSTEM], "<s> system 9 "),
    ],
)
def test_a_chat_of_several_turns_is_a_prompt(prompt, flags, start):
    for row in ({"prompt": TURNS, "answer": 2}, {"messages": TURNS + chat(r"assistant \boxed{2}")}):
        assert prompt(row, *flags) == start + "user say 1 assistant 1 user say 2 bot"


def test_a_dialogue_gives_its_last_reply_as_the_demo_and_dropped_system_messages_are_counted():
    rows = [{"messages": TURNS + chat(r"assistant \boxed{2}")}] * 2
    assert "2 rows keep their own system message" in rows_and_notes(rows, "--data.system_prompt", "9")[2][0]
    (row, _), _, notes = rows_and_notes(rows, *NO_SYSTEM)
    assert row["demo"] == r"\boxed{2}"
    assert notes == ["dropped 2 rows' system messages: data.keep_system_messages keeps them"]


def test_a_messages_other_keys_reach_the_template_and_survive_a_written_file(save, prompt):
    turns = chat("user say 1", "assistant so", "tool 1", "user say 2")
    turns[1]["tool_calls"] = [{"name": "add"}]
    row = {"prompt": turns, "answer": 2}
    own = save("{% for m in messages %}{{ m.tool_calls or m.content }}{% endfor %}", "own.jinja")
    (written,) = rows_read([row])
    for each in (row, written):
        assert "'function': {'name': 'add', 'arguments': {}}" in prompt(each, "--data.template", own)
    assert written["problem"] == "user: say 1\n\nassistant: so\n\ntool: 1\n\nuser: say 2"
    assert rows_read([written]) == [written]


def test_options_and_a_format_go_into_the_last_turn(prompt):
    row = {"prompt": TURNS, "n": 7, "answer": "A", "options": [2, 3]}
    asked = prompt(row, "--data.problem_format", "{prompt} {n}")
    assert asked.startswith("<s> system so user say 1 assistant 1 user say 2 7\n\nA. 2\nB. 3")


def test_a_format_builds_the_problem_from_any_cells(save):
    flags = "--data.problem_format", r"{Given Text} {nums} {info.goal}{hint} in \boxed{} {{x}}"
    rows = [{"given_text": "Use", "nums": [4, 5], "info": {"goal": 9}, "hint": None, "answer": 1}]
    table = save('Given Text,nums,info.goal,hint,answer\nUse,"[4, 5]",9,,1\n', "rows.csv")
    assert column("problem", rows, table, *flags) == [r"Use [4, 5] 9 in \boxed{} {x}"] * 2


@pytest.mark.parametrize(
    ("problem_format", "asked"),
    [
        ("{question} Box it.", "p Box it."),
        ("{task} Box it.", "p Box it."),
        ("{context}\n\n{question} Box it.", "p Box it."),
        ("Reach {goal} with {nums}.", "p"),
    ],
)
def test_a_file_without_the_formats_columns_keeps_its_wording_and_alone_is_refused(
    save, problem_format, asked
):
    path, flags = save([{"problem": "p", "answer": 1}]), ["--data.problem_format", problem_format]
    whole = dict.fromkeys(["problem", "answer", *re.findall(r"{(\w+)}", problem_format)], "1")
    (_, row), _, notes = rows_and_notes([whole], path, *flags)
    assert row["problem"] == asked and "column of data.problem_format" in notes[0]
    assert re.search(r"data\.problem_format is .*no such column", refusal("data", path, *flags))


def test_a_file_with_only_some_of_the_formats_columns_is_refused():
    rows = [{"problem": "p", "nums": [1], "answer": 1}]
    assert "has no column goal" in refusal("data", rows, "--data.problem_format", "Reach {goal} with {nums}.")


def test_a_body_goes_before_its_question_once():
    rows = [{"Body": "A jar.", "Question": question, "Answer": 9} for question in ("Why?", "A jar. Why?")]
    assert column("problem", rows) == ["A jar. Why?"] * 2


@pytest.mark.parametrize(
    ("cells", "asked"),
    [
        ({"Context": "A jar.", "Instruction": "Count."}, "Count.\n\nA jar.\n\nHow many?"),
        ({"input": "4 pens"}, "How many?\n\n4 pens"),
        ({"table": [["Tom", "9"]]}, '[["Tom", "9"]]\n\nHow many?'),
        ({"context": {"sentences": [["Tom has 9."]]}}, '{"sentences": [["Tom has 9."]]}\n\nHow many?'),
        ({"system": "Be brief."}, "system: Be brief.\n\nuser: How many?"),
        ({"context": "How many", "passage": None, "system": ""}, "How many?"),
        ({"input": "Question: How many? Answer:"}, "How many?"),
    ],
)
def test_a_column_that_is_part_of_the_problem_is_shown_unless_a_format_says_otherwise(cells, asked):
    rows = [{"question": "How many?", "answer": 9, **cells}]
    assert column("problem", rows) == [asked]
    assert column("problem", rows, "--data.problem_format", "{question}", *NO_SYSTEM) == ["How many?"]


@pytest.mark.parametrize(
    ("cells", "is_named"),
    [
        ({"Setting": "A jar holds 4 pens and 5 pencils."}, True),
        ({"original_question": "A jar holds 4 pens and 5 pencils. How many?"}, False),
        ({"Seed": "A jar holds 9 pens and no pencils."}, False),
        ({"explanation": "Add the 4 pens to the 5 pencils."}, False),
        ({"level": "Level 3"}, False),
    ],
)
def test_other_sentences_are_named_unless_they_may_give_the_answer_away(cells, is_named):
    _, _, notes = rows_and_notes([{"question": "How many?", "answer": 9, **cells}])
    assert [f'"{{{next(iter(cells))}}} {{question}}"' in note for note in notes] == [True] * is_named


SEEN = [
    {"role": "user", "content": [{"type": "image", "image": "a.png"}, {"type": "text", "text": "Find x."}]}
]
PLAIN = {"problem": "Is <image> a tag?", "images": [], "options": ["yes", "no"], "answer": "A"}
UNANSWERABLE = [
    ({"problem": "<image>Find x.", "images": [{"path": "a.png"}]}, "with an image"),
    ({"problem": "Find x in the figure.", "image_1": "a.png"}, "with an image"),
    ({"problem": "Find x.\n<image>"}, "with an image"),
    ({"problem": SEEN}, "with an image"),
    ({"problem": "<|im_start|>user\nFind x."}, "already in a chat template"),
    ({"problem": "Which?", "options": ["7", "8"], "answer": "D"}, "none of their options"),
    ({"problem": "Prove it.", "answer": "See solution."}, "says that there is none"),
    ({"problem": "Prove it.", "answer": "见解析"}, "says that there is none"),
]


@pytest.mark.parametrize(("cells", "reason"), UNANSWERABLE)
def test_a_row_that_cannot_be_answered_is_left_out_and_counted(cells, reason):
    needing_no_gold = "--reward.function", "none", "--data.clean_answers", "true"
    (row,), _, (note,) = rows_and_notes([PLAIN, {"answer": 1} | cells], *needing_no_gold)
    assert row["problem"].startswith(PLAIN["problem"])
    assert note.startswith("left out 1 rows") and reason in note


def test_the_reward_gets_the_row_that_is_left(tiny_folder, tmp_path):
    files = {str(n): [{"answer": 1} | cells, PLAIN] for n, (cells, _) in enumerate(UNANSWERABLE)}
    flags = {"engine": "transformers", "samples": 1, "max_tokens": 1, "data.clean_answers": True}
    results = evaluate(tiny_folder, files, flags, reward=lambda _, __, row: row == PLAIN, out=tmp_path)
    assert [(x["problems"], x["avg"]) for x in results["benchmarks"].values()] == [(1, 1)] * len(files)


def test_a_file_of_images_alone_is_refused():
    rows = [{"problem": "<image>Find x.", "images": ["a.png"], "answer": 1}]
    assert "has no rows but 1 rows with an image" in refusal("data", rows)


def test_a_templated_prompt_is_refused_or_taken_as_it_is(prompt, tiny_folder):
    text = "<|im_start|>user\n1+2?<|im_end|>\n<|im_start|>assistant\n<think>"
    as_it_is = "--data.template", "none"
    row = {"prompt": chat(f"user {text}"), "answer": 3}
    assert 'data.template = "none"' in refusal("data", [row])
    assert prompt(row, *as_it_is) == text
    for problem in ("say", "<s> say"):
        shown = sections([{"problem": problem, "answer": 1}], "--model", tiny_folder, *as_it_is)
        assert shown[AS_SEEN] == "<s> say"


def test_a_template_of_ones_own_gets_its_options(save, prompt):
    own = "--data.template", save("{{ messages[-1].content }}{% if think %} <think>{% endif %}", "own.jinja")
    row = {"problem": "say", "answer": 1}
    assert prompt(row, *own) == "say"
    assert prompt(row, *own, "--data.template_options", "{think = true}") == "say <think>"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--data.template absent.jinja", "absent.jinja: No such file"),
        ("--data.template none --data.system_prompt so", "no place for data.system_prompt"),
        ("--data.template_options {enable_thinking=false}", "enable_thinking, which is no option"),
        ("--data.problem_format question", "names no column"),
    ],
)
def test_a_setting_that_could_not_take_effect_is_refused(tiny_folder, flags, cause):
    assert cause in refusal("data", [{"problem": "say", "answer": 1}], "--model", tiny_folder, *flags.split())


@pytest.mark.parametrize("named", ["", "generations"])
def test_the_demo_is_a_trace_that_is_marked_right(named):
    # They state no answer, so that only the marks tell them apart.
    row = {"problem": "p", "answer": 3, "solution": "terse", "generations": ["so four", "so three"]}
    rows = [row | {"correctness_math_verify": marks} for marks in ([False, True], [False, False])]
    assert column("demo", rows, "--data.demo_column", named) == ["so three", ""]
    assert column("demo", [row]) == ["terse"]


def test_golds_that_are_no_answers_are_left_out_and_counted():
    golds = ["proof", r"\text{Proof}", "Not found.", {"sum": 7}, True, [[1], [2]], "3√2"]
    rows = [{"problem": "p", "answer": gold} for gold in golds]
    (_,), unanswered, notes = rows_and_notes(rows)
    assert (sections(rows)["Its answer"], unanswered) == (r"3\sqrt{2}", 6)
    assert "3 golds are not text" in notes[0] and "3 rows whose gold is in" in notes[1]
    assert rows_and_notes(rows, "--data.skip_answers", "[]")[1] == 3


def test_to_a_reward_of_ones_own_a_gold_such_as_null_is_an_answer():
    rows = [{"problem": "p", "answer": gold} for gold in ("N/A", "null", "None")]
    assert column("answer", rows) == ["None"]
    assert len(rows_read(rows, "--data.clean_answers", "false")) == 3


def test_options_from_columns_are_not_called_unused():
    options = {"A": "It is one of these", "B": "It is none of these"}
    assert rows_and_notes([{"question": "Which?", "answer": "B", **options}])[2] == []


def test_sources_may_be_lists_and_globs(save, tmp_path, tiny_folder):
    paths = [save([{"problem": "say", "answer": n}], name) for n, name in enumerate(["b2", "b1", "a[1]"])]
    problems, _, _ = trained_on(tiny_folder, "grpo", "--data.problems", paths[2], tmp_path / "b*", paths[0])
    assert [problem["answer"] for problem in problems] == ["2", "1", "0"]
    flags = *one_step(tiny_folder, tmp_path / "run"), "--data.problems", tmp_path / "c*"
    assert "matches none" in refusal("train", "grpo", *flags)


def test_a_huge_prompt_is_left_out_without_being_tokenised(save, tiny_folder):
    path = save([{"problem": x, "answer": 1} for x in ("say", "x" * 10**6)])
    # One word is one token here, so it would fit if it were tokenised.
    assert "1 with a prompt over" in trained_on(tiny_folder, "grpo", "--data.problems", path)[2]


def test_a_small_file_that_unpacks_without_end_is_refused(tmp_path):
    shared = pyarrow.DictionaryArray.from_arrays([0] * 100, ["x" * 8_000_000])
    table = pyarrow.table({"problem": shared, "answer": [1] * 100})
    path = tmp_path / "rows.parquet"
    pyarrow.parquet.write_table(table, path, compression="zstd", store_schema=False)
    assert re.search(r"row 3\d: the file unpacks to over the limit of 256 MiB", refusal("data", path))
