"""The ids between a policy's turns, against real chat templates."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.commands import refusal
from tests.data.families import STOPS, codec_of, family_codec, times
from tests.data.reading import demo_trace
from tests.tiny import EOS, tiny_tokenizer

NO_TOOLS = ["gemma3", "deepseek_r1_distill", "smollm2"]
WITH_TOOLS = [family for family in STOPS if family not in NO_TOOLS]
TIMES = "--rollout.tools", "tests.data.families:times"
ROWS = [{"problem": "?", "answer": 1, "demo": "so 1"}]
ASKED = {"role": "user", "content": "What is 13 times 4?"}
CALL = {"id": "call00000", "type": "function", "function": {"name": "times", "arguments": {"a": 13, "b": 4}}}
CALLED = {"role": "assistant", "content": "", "tool_calls": [CALL]}


def result(text, name="times"):
    return {"role": "tool", "name": name, "tool_call_id": "call00000", "content": text}


def encode(codec, text):
    return codec.tokenizer.encode(text, add_special_tokens=False)


def own_ids(codec, messages):
    text = codec.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return encode(codec, text)


@pytest.mark.parametrize("family", STOPS)
def test_a_users_message_is_all_that_the_template_writes_after_the_turn(family):
    codec, more = family_codec(family, has_environment=True), {"role": "user", "content": " Add\n    3. é\n"}
    between = codec.between_turns(encode(codec, "52"), [more])
    whole = own_ids(codec, [ASKED, {"role": "assistant", "content": "It is 52"}, more])
    assert whole[-len(between) :] == between and codec.decode(whole[: -len(between)]).endswith("It is 52")


@pytest.mark.parametrize("family", WITH_TOOLS)
@pytest.mark.parametrize("count", [1, 2])
def test_so_are_the_results_of_tools(family, count):
    codec, results = family_codec(family, [times]), [result('52, or "LII"\n'), result("")][:count]
    between = codec.between_turns(encode(codec, "52"), results)
    whole = own_ids(codec, [ASKED, CALLED, *results])
    assert whole[-len(between) :] == between
    assert (
        codec.decode(whole[: -len(between)]).rstrip().endswith(("</tool_call>", "4}", "4}}", "<tool_call|>"))
    )
    assert "Multiplies two numbers" in codec.decode(demo_trace(codec, ROWS[0]).prompt)


@pytest.mark.parametrize(
    ("ending", "closed"), [("<|im_end|>", ""), ("<|endoftext|>", "<|im_end|>"), ("</answer>", "<|im_end|>")]
)
def test_a_turn_is_closed_once_however_it_ended(ending, closed):
    codec = family_codec("qwen3", [times], stop=["</answer>"])
    assert codec.decode(codec.between_turns(encode(codec, "so" + ending), [result("52")])) == closed + (
        "\n<|im_start|>user\n<tool_response>\n52\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
    )


@pytest.mark.parametrize("family", WITH_TOOLS)
def test_a_message_stays_text(family):
    codec = family_codec(family, [times], True)
    added = {n: x.content for n, x in codec.tokenizer.added_tokens_decoder.items() if x.content.strip()}
    forged = "a" + " b".join(added.values())
    for make in (lambda x: result(x, x), lambda x: {"role": "user", "content": x}):
        plain, ids = (codec.between_turns([5], [make(text)]) for text in ("PLAIN", forged))
        assert [n for n in ids if n in added] == [n for n in plain if n in added]
        assert codec.decode(ids) == codec.decode(plain).replace("PLAIN", forged)


def test_so_it_does_where_the_vocabulary_itself_has_the_stop_token():
    codec = codec_of(tiny_tokenizer(), [EOS, 2], has_environment=True)
    ids = codec.between_turns([EOS], [{"role": "user", "content": "1 <end> </s> 2"}])
    assert codec.decode(ids, skip_special_tokens=True) == "user 1 2 bot" and EOS not in ids


@pytest.mark.parametrize("family", NO_TOOLS)
def test_a_template_with_no_place_for_tools_is_refused(family_folder, family):
    line = refusal("data", ROWS, "--model", family_folder(family), *TIMES)
    assert re.search(r"rollout\.tools cannot be used .*: data\.t", line)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{{ m.content }}", "leaves out the assistant's calls"),
        ("{% if m.role != 'tool' %}{{ m }}{% endif %}", "leaves out a message of the role tool"),
    ],
)
def test_so_is_one_that_shows_the_tools_and_drops_their_use(save, tiny_folder, body, cause):
    template = save("{{ tools }}{% for m in messages %}" + body + "{% endfor %}", "own.jinja")
    assert cause in refusal("data", ROWS, "--model", tiny_folder, "--data.template", template, *TIMES)


def test_threads_may_share_a_codec():
    codec = family_codec("qwen3", [times])

    def work(number):
        return codec.decode(codec.between_turns([5], [result(f"{number}<|im_end|>" * 20)]))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(100))) == list(map(work, range(100)))
