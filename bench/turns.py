"""What many turns cost: waiting for tools, tokens that run again, and the head's work.

python -m bench.turns [--engine vllm] prints the table of docs/benchmarks.md.
"""

import argparse
import string
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models
from torch.profiler import ProfilerActivity, profile
from transformers import PreTrainedTokenizerFast, Qwen2Config, Qwen2ForCausalLM

from fest_fast.data.tokens import Codec
from fest_fast.distributed.ranks import Ranks
from fest_fast.methods import Tally
from fest_fast.model.loading import quiet_transformers
from fest_fast.plan.auto import resolve
from fest_fast.plan.devices import present
from fest_fast.recipe.schema import Recipe
from fest_fast.records import Group, Part, Prompt, Rollout, Verdict
from fest_fast.rollout.loop import GroupRequest, SamplingLoop
from fest_fast.rollout.opening import open_engine
from fest_fast.rollout.responder import Responder
from fest_fast.training.learner import Learner

from .timing import interleaved

_CALL = '<tool_call>{"name": "wait", "arguments": {}}</tool_call>'
_WAIT, _TURNS, _GROUP_SIZE, _VOCABULARY = 0.2, 4, 8, 4096
_PRODUCTS = ("aten::mm", "aten::addmm", "aten::addmm_")
Row = tuple[str, str, str]  # what, the target, and what was measured


def _save_model(folder: Path) -> Any:
    """A random one, whose turn is about 30 characters and then a call."""
    words = {word: n for n, word in enumerate(["</s>", *string.printable[:97], _CALL])}
    pieces = Tokenizer(models.BPE(words, merges=[]))
    pieces.decoder = decoders.Fuse()
    template = (Path(__file__).parents[1] / "examples/parcels/template.jinja").read_text()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="</s>", chat_template=template)
    shape = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    model = Qwen2ForCausalLM(
        Qwen2Config(vocab_size=_VOCABULARY, num_key_value_heads=2, eos_token_id=0, **shape)
    )
    with torch.no_grad():  # one constant feature stands in for a bias of the head
        model.model.embed_tokens.weight[:, 0] = 10
        model.lm_head.weight[0, 0], model.lm_head.weight[words[_CALL], 0] = -2, 0.435
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def _recipe(model: Any, ranks: Ranks, changes: dict[str, Any]) -> Recipe:
    usual = {"model.dtype": "float32", "data.max_prompt_tokens": 64, "rollout.max_tokens": 1024}
    return resolve(Recipe().changed(usual | changes), model.config, present(ranks.device))


def _sampling(
    folder: Path, model: Any, tokenizer: Any, options: argparse.Namespace, ranks: Ranks
) -> Iterator[Row]:
    seconds = 0.0

    def wait() -> str:
        """Waits."""
        time.sleep(seconds)
        return "done"

    def sample(delay: float) -> list[Rollout]:
        nonlocal seconds
        seconds = delay
        return [rollout for group in loop.sample(requests, 0, recipe.rollout) for rollout in group]

    changes = {"model.path": str(folder), "rollout.engine": options.engine, "rollout.max_turns": _TURNS}
    recipe = _recipe(model, ranks, changes | {"rollout.group_size": _GROUP_SIZE})
    codec = Codec(tokenizer, [0], recipe.data, ["</tool_call>"], {"wait": wait})
    prompts = [
        tokenizer.encode(f"user:\n{n:03}\nassistant:\n") for n in range(options.rollouts // _GROUP_SIZE)
    ]
    requests = [GroupRequest(prompt) for prompt in prompts]
    with open_engine(recipe, ranks, model.config, 1100) as engine:
        loop = SamplingLoop(engine, codec.stop_ids, ranks, Responder(recipe.rollout, codec, False))
        rollouts, again = _counting_reruns(engine, partial(sample, 0))
        times = interleaved({x: partial(sample, x) for x in (0, _WAIT)}, options.rounds, ranks.device)
    turns = sum(rollout.dialogue.turns for rollout in rollouts if rollout.dialogue) / len(rollouts)
    quick, slow = median(times[0]), median(times[_WAIT])
    yield (
        f"{len(rollouts)} rollouts of {turns:.1f} turns with a tool that waits {1000 * _WAIT:.0f} ms, beside "
        f"one that does not ({options.engine})",
        "1.2 times the time, or 1 s more",
        f"{slow:.2f} s beside {quick:.2f} s: {slow / quick:.2f} times, {slow - quick:+.2f} s",
    )
    yield f"tokens that run again on a later turn ({options.engine})", "none beyond a cache block", again


def _counting_reruns(engine: Any, sample: Any) -> tuple[list[Rollout], str]:
    """From what the engine found in its cache, or from the tokens that passed through the model."""
    if manager := hasattr(engine, "_core") and engine._core.scheduler.kv_cache_manager:
        found, look_up = {}, manager.get_computed_blocks

        def noting(request: Any, *more: Any) -> Any:
            found[request.request_id] = (result := look_up(request, *more))[1]
            return result

        manager.get_computed_blocks = noting
        rollouts, again = sample(), []
        for name, cached in found.items():
            number, _, start = name.partition("-")
            if start:  # a turn's last token has not run before
                rollout = rollouts[int(number)]
                again.append(max(rollout.loss_mask.rfind(1, 0, len(rollout.prompt) + int(start)) - cached, 0))
        block = engine._core.vllm_config.cache_config.block_size
        return rollouts, f"{sum(again) / len(again):.1f} a turn, at most {max(again)}; a block is {block}"
    ran = []

    def counting(_: Any, __: Any, inputs: dict[str, Any]) -> None:
        ids, mask = inputs["input_ids"], inputs.get("attention_mask")
        ran.append(ids.numel() if mask is None else int(mask[:, -ids.shape[1] :].sum()))

    with engine._model.register_forward_pre_hook(counting, with_kwargs=True):
        rollouts = sample()
    needed = sum(len(x.response) - 1 + len(x.prompt) / _GROUP_SIZE for x in rollouts)
    later = sum(rollout.dialogue.turns - 1 for rollout in rollouts)
    return (
        rollouts,
        f"{(sum(ran) - needed) / later:.1f} a turn: {sum(ran) / needed:.2f} times the tokens needed",
    )


def _head(model: Any, ranks: Ranks) -> Row:
    learner = Learner(_recipe(model, ranks, {"method": "grpo", "model.kernels": "torch"}), ranks, model)
    learner.optimizer.zero_gradient()
    flops = []
    for mask in (b"\1" * 256, (b"\0" * 32 + b"\1" * 32) * 4):
        ids, prompt = list(range(1, 257)), [1] * 16
        verdicts = [Verdict(bool(n % 2), "function", n % 2) for n in range(_GROUP_SIZE)]
        group = Group(
            Prompt(prompt, ""), [Rollout(prompt, ids, mask, cut_off=False, verdict=x) for x in verdicts]
        )
        with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiled:
            learner.method.on_problems(Part.of("problems", [group]), Tally())
        # Each product's operands. The head's are those with a side as long as the vocabulary.
        events = (each for each in profiled.events() if each.name in _PRODUCTS)
        products = [each.input_shapes[each.name != "aten::mm" :][:2] for each in events]
        flops.append(sum(a[0] * a[1] * b[1] for a, b in products if _VOCABULARY in (*a, *b)))
    return (
        "the head's products in an update, with half of the tokens masked",
        "half",
        f"{flops[1] / flops[0]:.3f}",
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["transformers", "vllm"], default="transformers")
    parser.add_argument("--rollouts", type=int, default=256, help="a multiple of 64")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    if options.engine == "vllm" and not torch.cuda.is_available():
        import_module("tests.real_vllm.vllm_on_cpu")
    with tempfile.TemporaryDirectory() as name, Ranks.joined() as ranks, quiet_transformers():
        model, tokenizer = _save_model(saved := Path(name, "model"))
        rows = list(_sampling(saved, model, tokenizer, options, ranks))
        if options.engine == "transformers":  # it does not depend on the engine
            rows.append(_head(model, ranks))
    for row in [("", "target", "measured"), ("---",) * 3, *rows]:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
