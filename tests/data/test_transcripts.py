"""Transcripts: how they are read, and their ids and masks under real chat templates."""

import json
import pickle
import re
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fest_fast import InputError
from fest_fast.cli import main
from fest_fast.data.conversations import Conversation, turns_of
from fest_fast.data.examples import read_for, read_source
from fest_fast.data.prompt_table import read_prompts, write_prompts
from fest_fast.data.selection import select
from fest_fast.own_code import Named
from fest_fast.recipe.schema import Recipe, RolloutSettings
from fest_fast.tools import tool_schema
from fest_fast.verifier.grader import Grader, resolve_grading
from tests.data.families import STOPS, family_codec, family_tokenizer, times
from tests.data.test_turns import ASKED, CALL, CALLED, WITH_TOOLS, encode, result
from tests.tiny import save_tiny

MANY = RolloutSettings(tools=("tests.data.families:times",))
BOXED = {"role": "assistant", "content": r"\boxed{52}"}
CHAT = [ASKED, CALLED, result("52"), BOXED]
QUESTION = Conversation.of(ASKED["content"])
ARGUMENTS = '{"a": 13, "b": 4}'
QWEN_CALL = f'<tool_call>\n{{"name": "times", "arguments": {ARGUMENTS}}}\n</tool_call>'
QWEN_RESULT = "\n<|im_start|>user\n<tool_response>\n52\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
SHAREGPT = [
    {"from": "human", "value": ASKED["content"]},
    {"from": "function_call", "value": json.dumps(CALL["function"])},
    {"from": "observation", "value": "52"},
    {"from": "GPT", "value": BOXED["content"]},
]
OPENAI = [
    {"role": "user", "content": [{"type": "text", "value": ASKED["content"]}]},
    {"role": "assistant", "tool_calls": [{"function": {"name": "times", "arguments": ARGUMENTS}}]},
    {"role": "tool", "content": "<tool_response>\n52\n</tool_response>"},
    BOXED | {"tool_calls": []},
]


def marked(codec, trace):
    """The demo as text, with what is trained on between brackets."""
    each = groupby(zip(trace.loss_mask[len(trace.prompt) :], trace.response, strict=True), lambda x: x[0])
    runs = ((is_trained, codec.decode([token for _, token in run])) for is_trained, run in each)
    return "".join(f"⟦{text}⟧" if is_trained else text for is_trained, text in runs)


def laid_out(save, codec, row):
    rollout = MANY if codec.tools else RolloutSettings(environment="any:Game" * codec.has_many_turns)
    (example,) = read_source(save([row]), rollout=rollout).examples
    return codec.demo_trace(example.problem, example.demo)


@pytest.mark.parametrize(
    "row",
    [
        {"messages": OPENAI},
        {"conversations": SHAREGPT},
        {"prompt": CHAT[:1], "completion": CHAT[1:]},
        {"problem": ASKED["content"], "messages": CHAT},
        CHAT,
    ],
)
def test_every_form_is_read_as_one(save, row):
    for path in (save([row] * 2), save(json.dumps([row] * 2, indent=1), "array.json")):
        example, _ = read_source(path, rollout=MANY).examples
        assert (example.problem, example.answer, example.demo) == (QUESTION, "52", r"\boxed{52}")
        call, answer, last = example.demo.turns.messages()
        assert [each["function"] for each in call["tool_calls"]] == [CALL["function"]]
        assert (call["content"], answer, last) == ("", result("52"), BOXED)


def test_with_tools_alone_the_problem_ends_at_the_last_question(save):
    more = [{"role": "user", "content": "Now add 3."}, {"role": "assistant", "content": r"\boxed{55}"}]
    rows = [{"messages": CHAT + more, "answer": "55"}, {"messages": [*CHAT, more[0]], "answer": "55"}]
    whole, unanswered = read_source(save(rows), rollout=MANY).examples
    assert (whole.problem.question, whole.demo) == ("Now add 3.", r"\boxed{55}")
    assert (unanswered.problem, unanswered.demo) == (whole.problem, "")


def test_an_evaluations_conversation_is_a_demo_with_its_calls(save):
    dialogue = [{"role": "assistant", "content": QWEN_CALL}, {"role": "tool", "content": "52"}, BOXED]
    row = {"problem": ASKED["content"], "answer": "52", "response": BOXED["content"], "correct": True}
    codec = family_codec("qwen2_5", [times])
    trace = laid_out(save, codec, row | {"dialogue": dialogue, "response_mask": [1]})
    assert marked(codec, trace) == f"⟦{QWEN_CALL}<|im_end|>⟧{QWEN_RESULT}⟦\\boxed{{52}}<|im_end|>⟧"


def test_a_second_end_of_thinking_loses_no_text():
    codec = family_codec("qwen3")
    text = codec.decode(codec.demo_ids(QUESTION, "<think>a</think>x<think>b</think>y"))
    assert text == "<think>\na\n</think>\n\nx<think>b</think>y<|im_end|>"


def test_parquet_adds_no_keys_to_calls_or_tools(tmp_path):
    other = {"name": "half", "arguments": {"x": 104}}
    rows = [
        {"messages": [ASKED, CALLED | {"tool_calls": [{"function": f}]}, *CHAT[2:]]}
        for f in (CALL["function"], other)
    ]
    tools = [tool_schema(times), {"type": "function", "function": {"name": "half", "strict": True}}]
    table = pa.Table.from_pylist([row | {"tools": [x]} for row, x in zip(rows, tools, strict=True)])
    pq.write_table(table, tmp_path / "rows.parquet")
    _, second = read_source(str(tmp_path / "rows.parquet"), rollout=MANY).examples
    assert second.problem.tools() == tools[1:]
    assert second.demo.turns.messages()[0]["tool_calls"][0]["function"] == other


LAYOUTS = {
    "qwen2_5": f"⟦<think>\nR\n</think>\n\n{QWEN_CALL}<|im_end|>⟧{QWEN_RESULT}⟦\\boxed{{52}}<|im_end|>⟧",
    "qwen2_5_base": f"⟦<think>\nR\n</think>\n\n{QWEN_CALL}<|endoftext|>⟧<|im_end|>{QWEN_RESULT}"
    "⟦\\boxed{52}<|endoftext|>⟧",
    "qwen3": f"⟦<think>\nR\n</think>\n\n{QWEN_CALL}<|im_end|>⟧{QWEN_RESULT}"
    "⟦<think>\n\n</think>\n\n\\boxed{52}<|im_end|>⟧",
    "llama3_1": f'⟦<think>\nR\n</think>\n\n{{"name": "times", "parameters": {ARGUMENTS}}}<|eot_id|>⟧'
    '<|start_header_id|>ipython<|end_header_id|>\n\n"52"<|eot_id|>'
    "<|start_header_id|>assistant<|end_header_id|>\n\n⟦\\boxed{52}<|eot_id|>⟧",
    "gptoss": "⟦<|channel|>analysis<|message|>R<|end|><|start|>assistant to=functions.times<|channel|>"
    f"commentary json<|message|>{ARGUMENTS}<|call|>⟧<|start|>functions.times to=assistant<|channel|>"
    'commentary<|message|>"52"<|end|><|start|>assistant⟦<|channel|>final<|message|>\\boxed{52}<|return|>⟧',
    "gemma4": "⟦<|channel>thought\nR\n<channel|><|tool_call>call:times{a:13,b:4}<tool_call|><|tool_response>⟧"
    'response:times{value:<|"|>52<|"|>}<tool_response|>⟦\\boxed{52}<turn|>⟧',
    "glm4moe": "⟦\n<think>R</think>\n<tool_call>times\n<arg_key>a</arg_key>\n<arg_value>13</arg_value>\n"
    "<arg_key>b</arg_key>\n<arg_value>4</arg_value>\n</tool_call><|observation|>⟧\n<tool_response>\n52\n"
    "</tool_response><|assistant|>⟦\n<think></think>\n\\boxed{52}<|user|>⟧",
}


@pytest.mark.parametrize("family", LAYOUTS)
def test_the_assistants_turns_are_trained_on_and_no_others(save, family):
    codec = family_codec(family, [times])
    trace = laid_out(save, codec, [ASKED, CALLED | {"reasoning_content": "R"}, *CHAT[2:]])
    assert marked(codec, trace) == LAYOUTS[family]
    assert trace.prompt == codec.prompt_ids([QUESTION])[0]


@pytest.mark.parametrize("family", sorted({*WITH_TOOLS} - {"qwen2_5_base", "qwen3", "nemotron_3_nano"}))
def test_where_a_template_rewrites_nothing_the_ids_are_its_own(save, family):
    codec = family_codec(family, [times])
    reasoning = {"reasoning_content": "R"} if "think" in family else {}  # or "\n" and "\n" would be one token
    chat = [ASKED, CALLED | reasoning, CHAT[2], BOXED | reasoning]
    own = codec.tokenizer.apply_chat_template(chat, tools=[tool_schema(times)], tokenize=False)
    ids = list(laid_out(save, codec, chat).ids)
    assert ids[: -1 if family == "glm4moe" else None] == encode(codec, own.rstrip("\n"))


def test_qwen3_keeps_the_reasoning_that_its_template_would_drop(save):
    codec, again = family_codec("qwen3", has_environment=True), {"role": "user", "content": "Sure?"}
    chat = [ASKED, BOXED | {"reasoning_content": "ONE"}, again, BOXED | {"reasoning": "TWO"}, again]
    assert "ONE" not in codec.tokenizer.apply_chat_template(chat, tokenize=False)
    assert marked(codec, laid_out(save, codec, chat)) == (
        "⟦<think>\nONE\n</think>\n\n\\boxed{52}<|im_end|>⟧\n<|im_start|>user\nSure?<|im_end|>\n"
        "<|im_start|>assistant\n⟦<think>\nTWO\n</think>\n\n\\boxed{52}<|im_end|>⟧"
    )


@pytest.mark.parametrize("row", [{"messages": CHAT}, {"prompt": CHAT[:1], "completion": CHAT[1:]}])
def test_in_a_run_of_one_turn_the_demo_is_the_last(save, row):
    codec = family_codec("qwen2_5")
    trace = laid_out(save, codec, row)
    assert codec.decode(trace.prompt).endswith(f"{QWEN_CALL}<|im_end|>{QWEN_RESULT}")
    assert marked(codec, trace) == "⟦\\boxed{52}<|im_end|>⟧"


INLINE, R1_END = "<think>\nR\n</think>\n\nA", STOPS["deepseek_r1_distill"][0]


@pytest.mark.parametrize(
    ("family", "turn", "written"),
    [
        ("gemma3", {"content": "A"}, "A<end_of_turn>"),
        ("gptoss", {"content": "A"}, "<|channel|>final<|message|>A<|return|>"),
        ("qwen3", {"content": INLINE}, INLINE + "<|im_end|>"),
        ("qwen3_5_think", {"content": "A"}, "\n</think>\n\nA<|im_end|>"),
        ("qwen3_5_think", {"content": INLINE}, "R\n</think>\n\nA<|im_end|>"),
        ("nemotron_3_nano", {"content": "A"}, "</think>A<|im_end|>"),
        ("deepseek_r1_distill", {"content": "A"}, "\n</think>\n\nA" + R1_END),
        ("deepseek_r1_distill", {"content": INLINE}, "R\n</think>\n\nA" + R1_END),
        ("deepseek_r1_distill", {"content": "R</think>A"}, "R</think>A" + R1_END),
        ("deepseek_r1_distill", {"content": "A", "reasoning_content": "R"}, "R\n</think>\n\nA" + R1_END),
        ("mistral_medium_3_5", {"content": "A", "reasoning_content": "R"}, "[THINK]R[/THINK]A</s>"),
        ("smollm2", {"content": "A", "reasoning_content": "R"}, INLINE + "<|im_end|>"),
        ("qwen2_5_base", {"content": "A", "reasoning_content": "R"}, INLINE + "<|endoftext|>"),
        ("qwen2_5", CALLED, QWEN_CALL + "<|im_end|>"),
    ],
)
def test_one_turn_is_what_the_template_writes_for_it(save, family, turn, written):
    codec, row = family_codec(family), {"prompt": [ASKED], "demo": [BOXED | turn], "answer": 52}
    assert marked(codec, laid_out(save, codec, row)) == f"⟦{written}⟧"


@pytest.mark.parametrize("family", ["qwen2_5", "qwen2_5_base", "smollm2", "llama3_1"])
def test_an_ordinary_demo_is_its_text_and_one_eos(family):
    codec = family_codec(family)
    for text in ("So\n\n    \\boxed{52}.", "<think>R</think> A", "<think></think>A", "A" + STOPS[family][0]):
        ids = encode(codec, text.removesuffix(STOPS[family][0]))
        assert codec.demo_ids(QUESTION, text) == [*ids, codec.stop_ids[0]]


@pytest.mark.parametrize("output", ["<tool_response>\n52\n</tool_response>", "```output\n52\n```"])
def test_an_output_in_a_demos_text_is_not_trained_on(output):
    codec = family_codec("qwen2_5")
    trace = codec.demo_trace(QUESTION, f"{QWEN_CALL}\n{output}\nSo 52.")
    assert marked(codec, trace) == f"⟦{QWEN_CALL}\n⟧{output}⟦\nSo 52.<|im_end|>⟧"


def test_nor_is_a_turn_with_no_weight(save):
    codec = family_codec("qwen2_5", [times])
    trace = laid_out(save, codec, [ASKED, CALLED | {"weight": 0}, *CHAT[2:]])
    assert marked(codec, trace) == f"{QWEN_CALL}<|im_end|>{QWEN_RESULT}⟦\\boxed{{52}}<|im_end|>⟧"


def test_a_rows_tools_are_shown_beside_the_runs_which_win(save):
    tools = [{"name": "times", "description": "OLD"}, {"type": "function", "function": {"name": "halve"}}]
    cells = [tools, json.dumps(tools), ["calculator"], None]
    reading = read_source(save([{"prompt": [ASKED], "answer": 52, "tools": cell} for cell in cells]))
    listed, as_text, *others = (example.problem for example in reading.examples)
    assert listed == as_text and others == [QUESTION] * 2
    assert reading.notes == ("the tools of 1 rows are not shown: they are not lists of JSON schemas",)
    alone, both = (family_codec("qwen3", own).render(listed) for own in ([], [times]))
    assert "OLD" in alone and "halve" in alone
    assert "OLD" not in both and "halve" in both and "Multiplies" in both


def selection(grader, path, family, tools=(times,), **changes):
    changes |= {"data.problems": path, "data.demos": path, "data.shots": "all"}
    recipe = Recipe().changed(changes | {"rollout.tools": MANY.tools * len(tools)})
    return select(recipe, family_codec(family, tools), grader, True)


@pytest.mark.parametrize(
    ("chat", "cause"),
    [
        (
            [ASKED, CALLED | {"tool_calls": [{"name": "f", "arguments": "{"}]}, *CHAT[2:]],
            "1 demos with a tool",
        ),
        ([ASKED, CALLED, {"role": "judge", "content": "?"}, BOXED], "1 demos with the unknown role 'judge'"),
        ([ASKED, BOXED, BOXED], "1 demos with two of the assistant's messages in a row"),
        ([*CHAT[:3], BOXED | {"content": ""}], "1 demos whose last turn is empty"),
        ([ASKED, BOXED | {"content": [{"type": "tool_use"}]}], "1 demos with a message that is not text"),
        ([ASKED | {"content": "\ud83d"}, BOXED], "1 rows with a message that has half of a surrogate"),
        ([BOXED], "1 rows with a prompt that ends on no question"),
        ([ASKED, CALLED | {"tool_calls": [CALL] * 2}, *CHAT[2:]], "1 that cannot be written.*single tool"),
        ([*CHAT[:3], BOXED | {"content": r"\boxed{53}"}], "1 whose final answer is wrong"),
        ([ASKED, BOXED | {"weight": 0}], "1 with nothing to train on"),
    ],
)
def test_a_transcript_that_will_not_do_is_counted_with_its_cause(save, grader, chat, cause):
    chosen = selection(grader, save([{"messages": x, "answer": 52} for x in (chat, CHAT)]), "llama3_1")
    assert len(chosen.demos) == 1 and re.search(cause, " ".join(chosen.summary))


def test_so_is_one_that_a_reward_of_all_the_messages_gives_nothing(save):
    def reward(response, answer, messages):
        return messages[0]["content"] == QWEN_CALL and messages[1]["content"] == "52"

    path = save(
        [{"messages": [ASKED, CALLED, result(x), BOXED | {"content": "Done."}]} for x in ("51", "52")]
    )
    named = {"reward.function": Named("own:reward", reward), "rollout.environment": "own:Game"}
    with Grader(resolve_grading(Recipe().changed(named | {"reward.workers": 1})).reward) as own:
        chosen = selection(own, path, "qwen2_5", **named)
    assert len(chosen.demos) == 1 and "1 whose final answer is wrong" in chosen.summary[1]


def test_so_is_one_of_another_question(save):
    reading = read_source(save([{"problem": "Halve 104.", "answer": 52, "messages": CHAT}]), rollout=MANY)
    assert not reading.examples[0].demo and "1 demos that begin with another question" in reading.notes[-1]


@pytest.mark.parametrize("family", ["gemma3", "smollm2"])
def test_so_are_rows_whose_tools_the_template_cannot_write(save, grader, family):
    rows = [{"messages": CHAT}, {"messages": [ASKED, BOXED], "tools": [tool_schema(times)]}]
    chosen = selection(grader, save([*rows, {"messages": [ASKED, BOXED]}]), family, ())
    assert (len(chosen.problems), len(chosen.demos)) == (1, 1)
    assert sum("left out 1 rows that cannot be written (the chat" in line for line in chosen.summary) == 2
    with pytest.raises(
        InputError, match=r"no rows but 1 .*does not show the model its tools.*data\.template"
    ):
        selection(grader, save(rows[1:]), family, ())


def test_a_runs_own_prompts_and_its_fingerprint_have_the_mask(save, grader, tmp_path):
    chats = [CHAT, [ASKED, CALLED | {"weight": 0}, *CHAT[2:]]]
    first, second = (selection(grader, save([chat]), "qwen3") for chat in chats)
    assert first.demos[0].demo.ids == second.demos[0].demo.ids
    assert first.fingerprint["demos"] != second.fingerprint["demos"]
    write_prompts(tmp_path / "own.parquet", first.demos, {})
    (kept,) = read_prompts(tmp_path / "own.parquet")
    assert kept.demo.loss_mask == first.demos[0].demo.loss_mask and kept.demo.token_count < len(
        kept.demo.response
    )

    pq.write_table(pq.read_table(own := tmp_path / "own.parquet").drop_columns("demo_mask"), own)
    (older,) = read_prompts(own)
    assert older.demo.token_count == len(kept.demo.response)


def test_an_environment_gets_the_rows_and_only_a_reward_of_ones_own_needs_no_gold(save):
    rows = [{"problem": "Guess.", "secret": 3}, {"problem": "Add.", "answer": 1}]
    recipe = Recipe().changed({"rollout.environment": "own:Game", "reward.function": "math"})
    for asked, kept in ((recipe, rows[1:]), (recipe.changed({"reward.function": "own:f"}), rows)):
        assert [pickle.loads(x.row) for x in read_for(asked, save(rows), False).examples] == kept


def test_the_command_marks_the_trained_tokens_and_writes_what_it_can_read(save, capsys, tmp_path):
    save_tiny(tmp_path / "model")
    family_tokenizer("qwen2_5").save_pretrained(tmp_path / "model")
    for name in ("config.json", "generation_config.json"):  # whose stop ids are another tokenizer's
        file = tmp_path / "model" / name
        file.write_text(json.dumps(json.loads(file.read_text()) | {"eos_token_id": None}))
    path = save([{"conversations": SHAREGPT, "tools": [{"name": "halve"}]}])
    assert main(["data", path, "--model", str(tmp_path / "model"), "--rollout.tools", *MANY.tools]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    demo = f"is trained on ⟦{QWEN_CALL}<|im_end|>⟧{QWEN_RESULT}⟦\\boxed{{52}}<|im_end|>⟧"
    assert " ".join(demo.split()) in shown and "Multiplies two" in shown and "1 of 1 demos pass" in shown

    assert main(["data", path, "--json", "--rollout.environment", "own:Game"]) == 0
    (again,) = read_source(save(capsys.readouterr().out, "again.jsonl"), rollout=MANY).examples
    (first,) = read_source(path, rollout=MANY).examples
    assert (again.problem, turns_of(again.demo)) == (first.problem, first.demo.turns)
