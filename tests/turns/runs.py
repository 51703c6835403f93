"""Small runs of many turns."""

from itertools import groupby

from transformers import AutoTokenizer

from fest_fast import train
from tests import agents
from tests.agents import write_transcripts
from tests.trainer.runs import Workshop, json_lines

TURNS = (
    "--rollout.tools tests.agents:double --rollout.environment tests.agents:Game --rollout.max_turns 3 "
    "--rollout.max_tokens 150 --data.max_prompt_tokens 64 --reward.function tests.agents:by_messages "
    "--reward.workers 1 --log.tensorboard false"
)
SMALL = {"steps": 1, "rollout.prompts": 4, "rollout.group_size": 4, "rollout.max_tokens": 200}
SMALL |= {"rollout.engine": "transformers", "reward.workers": 1, "log.tensorboard": False}
ROWS = [{"problem": f"Twice {n}", "answer": str(2 * n), "level": n} for n in range(4)]


def workshop_in(folder, model):
    made = Workshop(folder, model)
    write_transcripts(folder / "data.jsonl")
    return made


def small(model, folder, flags=None, **objects):
    flags = SMALL | {"model.path": model, "out": folder / "run"} | (flags or {})
    run = train("grpo", flags, problems=ROWS, **objects)
    return run, json_lines(run.path / "rollouts/1.jsonl")


def said(rows, role):
    return [each["content"] for row in rows for each in row["messages"] if each["role"] == role]


def assert_ids_are_the_conversation(run):
    """By the template itself. The mask is 1 on the policy's turns and nowhere else."""
    tokenizer = AutoTokenizer.from_pretrained(run / "final")
    rows = [row for path in sorted((run / "rollouts").iterdir()) for row in json_lines(path)]
    for row in rows:
        ids, messages = row["response_ids"], row["messages"]
        text = "assistant:\n" + tokenizer.decode(ids).removesuffix("</s>") + "</s>\n"
        assert text == tokenizer.apply_chat_template(messages, tokenize=False)
        pairs = zip(ids, row.get("response_mask", [1] * len(ids)), strict=True)
        turns = [[token for token, _ in each] for is_own, each in groupby(pairs, lambda x: x[1]) if is_own]
        assert [tokenizer.decode(turn).removesuffix("</s>") for turn in turns] == said([row], "assistant")
        assert all(turn[-1] == agents.EOS for turn in turns[:-1])
        assert len(turns) <= 3 and len(ids) <= 150 and row["response"] == messages[-1]["content"]
    assert {len(said([row], "assistant")) for row in rows} == {1, 2, 3}
    return rows
