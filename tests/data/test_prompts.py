"""What the model is shown: the whole problem, its chat, and the template."""

import json
import pickle

import pyarrow.parquet
import pytest

from fest_fast import InputError
from fest_fast.cli import main
from fest_fast.data.conversations import Conversation
from fest_fast.data.examples import read_source, require_named
from fest_fast.data.tokens import Codec
from fest_fast.recipe.schema import DataSettings
from tests.data.reading import streams_of
from tests.tiny import tiny_tokenizer


def chat(*turns):
    return [dict(zip(("role", "content"), turn.split(" ", 1), strict=True)) for turn in turns]


def prompts(path, template=None, **settings):
    data = DataSettings(**settings, **({"template": template} if template else {}))
    codec = Codec(tiny_tokenizer(), [1], data)
    return [codec.render(example.problem) for example in read_source(path, data).examples]


TURNS = chat("system so", "user say 1", "assistant 1", "user say 2")


@pytest.mark.parametrize(
    ("settings", "start"),
    [
        ({}, "<s> system so "),
        ({"system_prompt": "9"}, "<s> system so "),
        ({"keep_system_messages": False}, "<s> "),
        ({"system_prompt": "9", "keep_system_messages": False}, "<s> system 9 "),
    ],
)
def test_a_chat_of_several_turns_is_a_prompt(save, settings, start):
    for row in ({"prompt": TURNS, "answer": 2}, {"messages": TURNS + chat(r"assistant \boxed{2}")}):
        assert prompts(save([row]), **settings) == [start + "user say 1 assistant 1 user say 2 bot"]


def test_a_dialogue_gives_its_last_reply_as_the_demo_and_dropped_system_messages_are_counted(save):
    path = save([{"messages": TURNS + chat(r"assistant \boxed{2}")}] * 2)
    assert (
        "2 rows keep their own system message" in read_source(path, DataSettings(system_prompt="9")).notes[0]
    )
    reading = read_source(path, DataSettings(keep_system_messages=False))
    assert reading.examples[0].demo == r"\boxed{2}"
    assert reading.notes == ("dropped 2 rows' system messages: data.keep_system_messages keeps them",)


def test_a_messages_other_keys_reach_the_template_and_survive_a_written_file(save, capsys):
    turns = chat("user say 1", "assistant so", "tool 1", "user say 2")
    turns[1]["tool_calls"] = [{"name": "add"}]
    path = save([{"prompt": turns, "answer": 2}])
    own = save("{% for m in messages %}{{ m.tool_calls or m.content }}{% endfor %}", "own.jinja")
    assert "'function': {'name': 'add', 'arguments': {}}" in prompts(path, own)[0]
    assert main(["data", path, "--json"]) == 0
    written = capsys.readouterr().out
    assert json.loads(written)["problem"] == "user: say 1\n\nassistant: so\n\ntool: 1\n\nuser: say 2"
    assert read_source(save(written, "again.jsonl")).examples == read_source(path).examples


def test_options_and_a_format_go_into_the_last_turn(save):
    path = save([{"prompt": TURNS, "n": 7, "answer": "A", "options": [2, 3]}])
    (prompt,) = prompts(path, problem_format="{prompt} {n}")
    assert prompt.startswith("<s> system so user say 1 assistant 1 user say 2 7\n\nA. 2\nB. 3")


def test_a_format_builds_the_problem_from_any_cells(save):
    settings = DataSettings(problem_format=r"{Given Text} {nums} {info.goal}{hint} in \boxed{} {{x}}")
    rows = [{"given_text": "Use", "nums": [4, 5], "info": {"goal": 9}, "hint": None, "answer": 1}]
    table = 'Given Text,nums,info.goal,hint,answer\nUse,"[4, 5]",9,,1\n'
    for path in (save(rows), save(table, "rows.csv")):
        assert read_source(path, settings).examples[0].question == r"Use [4, 5] 9 in \boxed{} {x}"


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
    settings = DataSettings(problem_format=problem_format)
    reading = read_source(save([{"problem": "p", "answer": 1}]), settings)
    assert reading.examples[0].question == asked and "column of data.problem_format" in reading.notes[0]
    with pytest.raises(InputError, match=r"data\.problem_format is .*no such column"):
        require_named({"rows": reading}, settings, ["problem"])


def test_a_file_with_only_some_of_the_formats_columns_is_refused(save):
    with pytest.raises(InputError, match="has no column goal"):
        prompts(
            save([{"problem": "p", "nums": [1], "answer": 1}]), problem_format="Reach {goal} with {nums}."
        )


def test_a_body_goes_before_its_question_once(save):
    rows = [{"Body": "A jar.", "Question": question, "Answer": 9} for question in ("Why?", "A jar. Why?")]
    assert [example.question for example in read_source(save(rows)).examples] == ["A jar. Why?"] * 2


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
def test_a_column_that_is_part_of_the_problem_is_shown_unless_a_format_says_otherwise(save, cells, asked):
    path = save([{"question": "How many?", "answer": 9, **cells}])
    assert str(read_source(path).examples[0].problem) == asked
    alone = read_source(path, DataSettings(problem_format="{question}", keep_system_messages=False))
    assert str(alone.examples[0].problem) == "How many?"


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
def test_other_sentences_are_named_unless_they_may_give_the_answer_away(save, cells, is_named):
    notes = read_source(save([{"question": "How many?", "answer": 9, **cells}])).notes
    assert [f'"{{{next(iter(cells))}}} {{question}}"' in note for note in notes] == [True] * is_named


SEEN = [
    {"role": "user", "content": [{"type": "image", "image": "a.png"}, {"type": "text", "text": "Find x."}]}
]


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ({"problem": "<image>Find x.", "images": [{"path": "a.png"}]}, "with an image"),
        ({"problem": "Find x in the figure.", "image_1": "a.png"}, "with an image"),
        ({"problem": "Find x.\n<image>"}, "with an image"),
        ({"problem": SEEN}, "with an image"),
        ({"problem": "<|im_start|>user\nFind x."}, "already in a chat template"),
        ({"problem": "Which?", "options": ["7", "8"], "answer": "D"}, "none of their options"),
        ({"problem": "Prove it.", "answer": "See solution."}, "says that there is none"),
        ({"problem": "Prove it.", "answer": "见解析"}, "says that there is none"),
    ],
)
def test_a_row_that_cannot_be_answered_is_left_out_and_counted(save, cells, reason):
    plain = {"problem": "Is <image> a tag?", "images": [], "options": ["yes", "no"], "answer": "A"}
    reading = read_source(save([plain, {"answer": 1} | cells]), with_rows=True)
    (example,), (note,) = reading.examples, reading.notes
    assert pickle.loads(example.row) == plain
    assert note.startswith("left out 1 rows") and reason in note


def test_a_file_of_images_alone_is_refused(save):
    with pytest.raises(InputError, match="has no rows but 1 rows with an image"):
        read_source(save([{"problem": "<image>Find x.", "images": ["a.png"], "answer": 1}]))


def test_a_templated_prompt_is_refused_or_taken_as_it_is(save):
    text = "<|im_start|>user\n1+2?<|im_end|>\n<|im_start|>assistant\n<think>"
    path = save([{"prompt": chat(f"user {text}"), "answer": 3}])
    with pytest.raises(InputError, match=r'data\.template = "none"'):
        prompts(path)
    assert prompts(path, "none") == [text]
    codec = Codec(tiny_tokenizer(), [1], DataSettings(template="none"))
    assert codec.prompt_ids([Conversation.of("say"), Conversation.of("<s> say")]) == [[0, 7]] * 2


def test_a_template_of_ones_own_gets_its_options(save):
    template = save("{{ messages[-1].content }}{% if think %} <think>{% endif %}", "own.jinja")
    path = save([{"problem": "say", "answer": 1}])
    assert prompts(path, template) + prompts(path, template, template_options={"think": True}) == [
        "say",
        "say <think>",
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"template": "absent.jinja"}, "absent.jinja: No such file"),
        ({"template": "none", "system_prompt": "so"}, "no place for data.system_prompt"),
        ({"template_options": {"enable_thinking": False}}, "enable_thinking, which is no option"),
        ({"problem_format": "question"}, "names no column"),
    ],
)
def test_a_setting_that_could_not_take_effect_is_refused(save, settings, cause):
    with pytest.raises(InputError, match=cause):
        prompts(save([{"problem": "say", "answer": 1}]), **settings)


@pytest.mark.parametrize("column", ["", "generations"])
def test_the_demo_is_a_trace_that_is_marked_right(save, column):
    row = {"problem": "p", "answer": 3, "solution": "terse", "generations": ["so 4", "so 3"]}
    path = save([row | {"correctness_math_verify": marks} for marks in ([False, True], [False, False])])
    assert [x.demo for x in read_source(path, DataSettings(demo_column=column)).examples] == ["so 3", ""]
    assert read_source(save([row])).examples[0].demo == "terse"


def test_golds_that_are_no_answers_are_left_out_and_counted(save):
    golds = ["proof", r"\text{Proof}", "Not found.", {"sum": 7}, True, [[1], [2]], "3√2"]
    path = save([{"problem": "p", "answer": gold} for gold in golds])
    reading = read_source(path)
    assert ([x.answer for x in reading.examples], reading.unanswered) == ([r"3\sqrt{2}"], 6)
    assert "3 golds are not text" in reading.notes[0] and "3 rows whose gold is in" in reading.notes[1]
    assert read_source(path, DataSettings(skip_answers=())).unanswered == 3


def test_to_a_reward_of_ones_own_a_gold_such_as_null_is_an_answer(save):
    path = save([{"problem": "p", "answer": gold} for gold in ("N/A", "null", "None")])
    assert [x.answer for x in read_source(path).examples] == ["None"]
    assert len(read_source(path, DataSettings(clean_answers=False)).examples) == 3


def test_options_from_columns_are_not_called_unused(save):
    options = {"A": "It is one of these", "B": "It is none of these"}
    assert read_source(save([{"question": "Which?", "answer": "B", **options}])).notes == ()


def test_sources_may_be_lists_and_globs(save, tmp_path, grader):
    paths = [save([{"problem": "say", "answer": n}], name) for n, name in enumerate(["b2", "b1", "a[1]"])]
    streams = streams_of(grader, {"data.problems": (paths[2], f"{tmp_path}/b*", paths[0])}, uses_demos=False)
    assert [prompt.answer for prompt in streams.problems.prompts] == ["2", "1", "0"]
    with pytest.raises(InputError, match="matches none"):
        streams_of(grader, {"data.problems": f"{tmp_path}/c*"}, uses_demos=False)


def test_a_huge_prompt_is_left_out_without_being_tokenised(save, grader):
    path = save([{"problem": x, "answer": 1} for x in ("say", "x" * 10**6)])
    # One word is one token here, so it would fit if it were tokenised.
    assert (
        "1 with a prompt over"
        in streams_of(grader, {"data.problems": path}, uses_demos=False).selection.summary[0]
    )


def test_a_small_file_that_unpacks_without_end_is_refused(tmp_path):
    shared = pyarrow.DictionaryArray.from_arrays([0] * 100, ["x" * 8_000_000])
    table = pyarrow.table({"problem": shared, "answer": [1] * 100})
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet", compression="zstd", store_schema=False)
    with pytest.raises(InputError, match=r"row 3\d: the file unpacks to over the limit of 256 MiB"):
        read_source(str(tmp_path / "rows.parquet"))
