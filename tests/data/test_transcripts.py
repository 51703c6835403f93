"""Transcripts: how they are read, and their ids and masks under real chat templates."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers.utils import get_json_schema

from fest_fast import evaluate
from fest_fast.cli import main
from tests.commands import AS_SEEN, one_step, refusal, rows_and_notes, rows_read, sections, trained_on
from tests.data.families import STOPS, family_codec, family_tokenizer, times
from tests.data.reading import demo_trace
from tests.data.test_turns import ASKED, CALL, CALLED, TIMES, WITH_TOOLS, encode, result
from tests.trainer.runs import json_lines

GAME = "--rollout.environment", "own:Game"
ROOM = "--data.max_prompt_tokens", "9000"  # for a template's own system message
MARKED, SCHEMA = "Its demo, of which ⟦this⟧ is trained on", get_json_schema(times)
BOXED = {"role": "assistant", "content": r"\boxed{52}"}
CHAT = [ASKED, CALLED, result("52"), BOXED]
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


def with_demo(text):
    return {"problem": ASKED["content"], "answer": 52, "demo": text}


@pytest.fixture
def laid_out(family_folder):
    """A row's prompt, and its demo with what is trained on between brackets."""

    def show(family, row, *flags):
        shown = sections([row], "--model", family_folder(family), *ROOM, *flags)
        return shown[AS_SEEN], shown[MARKED] if MARKED in shown else f"⟦{shown['Its demo']}⟧"

    return show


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
    rows = rows_read([row] * 2, save(json.dumps([row] * 2, indent=1), "array.json"), *TIMES)
    assert len(rows) == 4
    for read in rows:
        call, answer, last = read.pop("demo")
        assert read == {"problem": ASKED["content"], "answer": "52"}
        assert [each["function"] for each in call["tool_calls"]] == [CALL["function"]]
        assert (call["content"], answer, last) == ("", result("52"), BOXED)


def test_with_tools_alone_the_problem_ends_at_the_last_question():
    more = [{"role": "user", "content": "Now add 3."}, {"role": "assistant", "content": r"\boxed{55}"}]
    rows = [{"messages": CHAT + more, "answer": "55"}, {"messages": [*CHAT, more[0]], "answer": "55"}]
    (whole, unanswered), _, notes = rows_and_notes(rows, *TIMES)
    assert (whole["messages"][-1], whole["demo"]) == (more[0], r"\boxed{55}")
    assert unanswered == whole | {"demo": ""} and notes == []


def test_an_evaluations_conversation_is_a_demo_with_its_calls(laid_out):
    dialogue = [{"role": "assistant", "content": QWEN_CALL}, {"role": "tool", "content": "52"}, BOXED]
    row = {"problem": ASKED["content"], "answer": "52", "response": BOXED["content"], "correct": True}
    _, demo = laid_out("qwen2_5", row | {"dialogue": dialogue, "response_mask": [1]}, *TIMES)
    assert demo == f"⟦{QWEN_CALL}<|im_end|>⟧{QWEN_RESULT}⟦\\boxed{{52}}<|im_end|>⟧"


def test_a_second_end_of_thinking_loses_no_text(laid_out):
    _, demo = laid_out("qwen3", with_demo("<think>a</think>x<think>b</think>y"))
    assert demo == "⟦<think>\na\n</think>\n\nx<think>b</think>y<|im_end|>⟧"


def test_parquet_adds_no_keys_to_calls_or_tools(tmp_path):
    other = {"name": "half", "arguments": {"x": 104}}
    rows = [
        {"messages": [ASKED, CALLED | {"tool_calls": [{"function": f}]}, *CHAT[2:]]}
        for f in (CALL["function"], other)
    ]
    tools = [SCHEMA, {"type": "function", "function": {"name": "half", "strict": True}}]
    table = pa.Table.from_pylist([row | {"tools": [x]} for row, x in zip(rows, tools, strict=True)])
    pq.write_table(table, tmp_path / "rows.parquet")
    _, second = rows_read(tmp_path / "rows.parquet", *TIMES)
    assert second["tools"] == tools[1:]
    assert second["demo"][0]["tool_calls"][0]["function"] == other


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
def test_the_assistants_turns_are_trained_on_and_no_others(laid_out, family):
    prompt, demo = laid_out(family, [ASKED, CALLED | {"reasoning_content": "R"}, *CHAT[2:]], *TIMES)
    assert demo == LAYOUTS[family]
    write = family_tokenizer(family).apply_chat_template
    assert prompt == write([ASKED], tools=[times], add_generation_prompt=True, tokenize=False)


@pytest.mark.parametrize("family", sorted({*WITH_TOOLS} - {"qwen2_5_base", "qwen3", "nemotron_3_nano"}))
def test_where_a_template_rewrites_nothing_the_ids_are_its_own(family):
    codec = family_codec(family, [times])
    reasoning = {"reasoning_content": "R"} if "think" in family else {}  # or "\n" and "\n" would be one token
    chat = [ASKED, CALLED | reasoning, CHAT[2], BOXED | reasoning]
    own = codec.tokenizer.apply_chat_template(chat, tools=[times], tokenize=False)
    ids = list(demo_trace(codec, {"messages": chat}).ids)
    assert ids[: -1 if family == "glm4moe" else None] == encode(codec, own.rstrip("\n"))


def test_qwen3_keeps_the_reasoning_that_its_template_would_drop(laid_out):
    again = {"role": "user", "content": "Sure?"}
    chat = [ASKED, BOXED | {"reasoning_content": "ONE"}, again, BOXED | {"reasoning": "TWO"}, again]
    assert "ONE" not in family_tokenizer("qwen3").apply_chat_template(chat, tokenize=False)
    assert laid_out("qwen3", chat, *GAME)[1] == (
        "⟦<think>\nONE\n</think>\n\n\\boxed{52}<|im_end|>⟧\n<|im_start|>user\nSure?<|im_end|>\n"
        "<|im_start|>assistant\n⟦<think>\nTWO\n</think>\n\n\\boxed{52}<|im_end|>⟧"
    )


@pytest.mark.parametrize("row", [{"messages": CHAT}, {"prompt": CHAT[:1], "completion": CHAT[1:]}])
def test_in_a_run_of_one_turn_the_demo_is_the_last(laid_out, row):
    prompt, demo = laid_out("qwen2_5", row)
    assert prompt.endswith(f"{QWEN_CALL}<|im_end|>{QWEN_RESULT}")
    assert demo == "⟦\\boxed{52}<|im_end|>⟧"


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
def test_one_turn_is_what_the_template_writes_for_it(laid_out, family, turn, written):
    assert laid_out(family, {"prompt": [ASKED], "demo": [BOXED | turn], "answer": 52})[1] == f"⟦{written}⟧"


@pytest.mark.parametrize("family", ["qwen2_5", "qwen2_5_base", "smollm2", "llama3_1"])
def test_an_ordinary_demo_is_its_text_and_one_eos(family):
    codec = family_codec(family)
    for text in ("So\n\n    \\boxed{52}.", "<think>R</think> A", "<think></think>A", "A" + STOPS[family][0]):
        ids = encode(codec, text.removesuffix(STOPS[family][0]))
        assert demo_trace(codec, with_demo(text)).response == [*ids, codec.stop_ids[0]]


@pytest.mark.parametrize("output", ["<tool_response>\n52\n</tool_response>", "```output\n52\n```"])
def test_an_output_in_a_demos_text_is_not_trained_on(laid_out, output):
    _, demo = laid_out("qwen2_5", with_demo(f"{QWEN_CALL}\n{output}\nSo 52."))
    assert demo == f"⟦{QWEN_CALL}\n⟧{output}⟦\nSo 52.<|im_end|>⟧"


def test_nor_is_a_turn_with_no_weight(laid_out):
    _, demo = laid_out("qwen2_5", [ASKED, CALLED | {"weight": 0}, *CHAT[2:]], *TIMES)
    assert demo == f"{QWEN_CALL}<|im_end|>{QWEN_RESULT}⟦\\boxed{{52}}<|im_end|>⟧"


def test_a_rows_tools_are_shown_beside_the_runs_which_win(family_folder):
    tools = [{"name": "times", "description": "OLD"}, {"type": "function", "function": {"name": "halve"}}]
    cells = [tools, json.dumps(tools), ["calculator"], None]
    rows = [{"prompt": [ASKED], "answer": 52, "tools": cell} for cell in cells]
    (listed, as_text, *others), _, notes = rows_and_notes(rows)
    assert listed == as_text and others == [{"problem": ASKED["content"], "answer": "52", "demo": ""}] * 2
    assert notes == ["the tools of 1 rows are not shown: they are not lists of JSON schemas"]
    alone, both = (sections(rows, "--model", family_folder("qwen3"), *own)[AS_SEEN] for own in ([], TIMES))
    assert "OLD" in alone and "halve" in alone
    assert "OLD" not in both and "halve" in both and "Multiplies" in both


def every_demo(path):
    return "--data.problems", path, "--data.shots", "all", "--rollout.max_tokens", "300"


UNFIT = {
    "1 demos with a tool": [ASKED, CALLED | {"tool_calls": [{"name": "f", "arguments": "{"}]}, *CHAT[2:]],
    "1 demos with the unknown role 'judge'": [ASKED, CALLED, {"role": "judge", "content": "?"}, BOXED],
    "1 demos with two of the assistant's messages in a row": [ASKED, BOXED, BOXED],
    "1 demos whose last turn is empty": [*CHAT[:3], BOXED | {"content": ""}],
    "1 demos with a message that is not text": [ASKED, BOXED | {"content": [{"type": "tool_use"}]}],
    "1 rows with a message that has half of a surrogate": [ASKED | {"content": "\ud83d"}, BOXED],
    "1 rows with a prompt that ends on no question": [BOXED],
    "1 that cannot be written.*single tool": [ASKED, CALLED | {"tool_calls": [CALL] * 2}, *CHAT[2:]],
    "1 whose final answer is wrong": [*CHAT[:3], BOXED | {"content": r"\boxed{53}"}],
    "1 with nothing to train on": [ASKED, BOXED | {"weight": 0}],
}


def test_a_transcript_that_will_not_do_is_counted_with_its_cause(save, family_folder):
    path = save([{"messages": chat, "answer": 52} for chat in (*UNFIT.values(), CHAT)])
    _, demos, said = trained_on(family_folder("llama3_1"), "sft", *every_demo(path), *TIMES)
    assert len(demos) == 1 and [cause for cause in UNFIT if not re.search(cause, said)] == []


def test_so_is_one_that_a_reward_of_all_the_messages_gives_nothing(save, family_folder):
    reward = f"def f(_, __, messages): return [x['content'] for x in messages[:2]] == {[QWEN_CALL, '52']}"
    rows = [{"messages": [ASKED, CALLED, result(x), BOXED | {"content": "Done."}]} for x in ("51", "52")]
    flags = *TIMES, *GAME, "--reward.function", save(reward, "own.py") + ":f"
    (wrong, right), _, notes = rows_and_notes(rows, "--model", family_folder("qwen2_5"), *flags)
    assert not wrong["demo"] and right["demo"] and "1 demos whose final answer is wrong" in notes[-1]


def test_so_is_one_of_another_question():
    (row,), _, notes = rows_and_notes([{"problem": "Halve 104.", "answer": 52, "messages": CHAT}], *TIMES)
    assert not row["demo"] and "1 demos that begin with another question" in notes[-1]


@pytest.mark.parametrize("family", ["gemma3", "smollm2"])
def test_so_are_rows_whose_tools_the_template_cannot_write(save, family_folder, tmp_path, family):
    rows, model = [{"messages": CHAT}, {"messages": [ASKED, BOXED], "tools": [SCHEMA]}], family_folder(family)
    flags = *every_demo(save([*rows, {"messages": [ASKED, BOXED]}])), "--rollout.max_tokens", 12
    problems, demos, said = trained_on(model, "fest-grpo", *flags)
    assert (len(problems), len(demos)) == (1, 1)
    assert said.count("left out 1 rows that cannot be written (the chat") == 2
    line = refusal("train", "fest-grpo", *one_step(model, tmp_path / "run"), *every_demo(save(rows[1:])))
    assert re.search(r"no rows but 1 .*does not show the model its tools.*data\.template", line)


def test_a_runs_own_prompts_and_its_fingerprint_have_the_mask(save, family_folder, tmp_path):
    run, path = tmp_path / "run", save([CHAT])
    flags = *one_step(family_folder("qwen3"), run), *every_demo(path), *TIMES, "--checkpoint.every", "1"

    def demo_at(step):
        assert main(["train", "sft", *flags, "--steps", str(step)]) == 0
        (row,) = json_lines(run / f"rollouts/{step}.jsonl")
        return row["demo_ids"], row.get("demo_mask")

    ids, mask = demo_at(1)
    assert 0 in mask and demo_at(2) == (ids, mask)  # from the run's own copy

    save([masked := [ASKED, CALLED | {"weight": 0}, *CHAT[2:]]])
    assert demo_trace(family_codec("qwen3", [times]), {"messages": masked}).response == ids
    assert "trained on other data" in refusal("train", "sft", *flags, "--steps", 3)

    save([CHAT])
    pq.write_table(pq.read_table(own := run / "prompts.parquet").drop_columns("demo_mask"), own)
    assert demo_at(3) == (ids, None)


def test_an_environment_gets_the_rows_and_only_a_reward_of_ones_own_needs_no_gold(tiny_folder, tmp_path):
    rows, given = [{"problem": "Guess.", "secret": 3}, {"problem": "Add.", "answer": 1}], []

    class Game:
        def __init__(self, row):
            given.append(row)

        def step(self, response):
            return None

    flags = {"engine": "transformers", "samples": 1, "max_tokens": 2}
    for reward, kept in (("math", rows[1:]), ("tests.rewards:coin", rows)):
        given.clear()
        evaluate(tiny_folder, {"rows": rows}, flags, reward=reward, environment=Game, out=tmp_path / reward)
        assert sorted(given, key=str, reverse=True) == kept


def test_the_command_marks_the_trained_tokens_and_writes_what_it_can_read(family_folder):
    rows = [{"conversations": SHAREGPT, "tools": [{"name": "halve"}]}]
    shown = sections(rows, "--model", family_folder("qwen2_5"), *TIMES)
    demo = f"⟦{QWEN_CALL}<|im_end|>⟧{QWEN_RESULT}⟦\\boxed{{52}}<|im_end|>⟧"
    assert shown[MARKED] == demo
    assert "Multiplies two" in shown[AS_SEEN] and "1 of 1 demos pass" in shown["Verifier"]
    assert rows_read(rows_read(rows, *GAME), *TIMES) == rows_read(rows, *TIMES)
