"""Every setting of a run: its type, range, meaning and default.

The flags, their help and the table in docs/recipes.md all come from here.
"""

from copy import copy
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Annotated, Any, Literal

Count = Annotated[int, "1 or more"]
Natural = Annotated[int, "0 or more"]
Positive = Annotated[float, "above 0"]
Size = Annotated[float, "0 or more"]
Bound = Annotated[float, "0 or more, or inf"]
Share = Annotated[float, "above 0, and at most 1"]
Decay = Annotated[float, "0 or more, and under 1"]
Limit = Annotated[float, "above 0, or inf"]
Seconds = Annotated[float, "above 0, and at most 1e9"]
Sources = str | tuple[str, ...]

PAPER_MODEL = "Qwen/Qwen2.5-Math-1.5B"
NO_REWARD = "none"  # in reward.function
OWN = "own."  # before the name of a setting that a method declares


def setting(default: Any, meaning: str, free: bool = False) -> Any:
    """A `free` one decides how a run is carried out, not what it computes, and may change on a resume."""
    return field(default_factory=lambda: copy(default), metadata={"meaning": meaning, "free": free})


free = partial(setting, free=True)


@dataclass(frozen=True)
class ModelSettings:
    path: str = setting(PAPER_MODEL, "a hub name or folder; any causal model, or a peft adapter")
    teacher: str = setting("", "for the method distill: a model with the same tokenizer")
    dtype: Literal["bfloat16", "float32"] = setting("auto", "to compute in: bf16 on a GPU")
    kernels: Literal["triton", "torch"] = free("auto", "Triton on a GPU")
    attention: Literal["flash", "varlen", "sdpa"] = free("auto", "the first that can run")
    layers: Literal["liger", "torch"] = free("auto", "Liger's on a GPU, if installed")
    compile: bool = free(False, "torch.compile on the layers, in place of Liger")
    grad_vocab: Share = setting(1.0, "the share of the head's columns whose gradient is exact")
    preflight: bool = free("auto", "the checks before step 1: on with a GPU")
    rope_theta: Positive = setting("auto", "the model's own; 40,000 for the paper's")
    max_positions: Count = setting("auto", "the model's own; 16,384 for the paper's")
    lora_rank: Natural = setting(0, "of LoRA's adapters, which alone are then trained; 0 for none")
    lora_alpha: Size = setting(0.0, "adapters are scaled by this over the rank; 0 for twice the rank")
    lora_targets: tuple[str, ...] = setting((), "names of linear layers; by default all in the decoder")


@dataclass(frozen=True)
class DataSettings:
    problems: Sources = setting("train.parquet", "files, globs or datasets")
    weights: tuple[Positive, ...] = setting((), "each entry's share of a step's problems; by default by size")
    demos: Sources = setting("", "those whose rows have a worked solution; by default the problems'")
    shots: Count | Literal["all"] = setting(128, "how many demos are drawn")
    max_prompt_tokens: Count = setting(1024, "longer prompts are left out, and counted")
    system_prompt: str = setting("", "for every prompt that keeps no system message of its own")
    keep_system_messages: bool = setting(True, "a file's own; otherwise they are dropped, and counted")
    template: str = setting("chat", 'the model\'s; or "none" for text that is a prompt, or a Jinja file')
    template_options: dict[str, Any] = setting({}, "for the template, such as {enable_thinking = false}")
    problem_format: str = setting("", 'builds the problem from columns: "{Body} {Question}"')
    problem_column: str = setting("", "the column of the problems; by default one of the usual names")
    answer_column: str = setting("", "the column of the gold answers; by default one of the usual names")
    demo_column: str = setting("", "the column of the worked solutions; by default one of the usual names")
    clean_answers: bool = setting("auto", "clean the golds: on for the built-in rewards alone")
    date: str = setting("", "for a template that writes today's, as 2026-01-31: the day the run began")
    skip_answers: tuple[str, ...] = setting(("proof", "notfound"), 'golds that mean "no answer"')

    @property
    def has_template_file(self) -> bool:
        return self.template not in ("chat", "none")


@dataclass(frozen=True)
class RolloutSettings:
    engine: Literal["vllm", "transformers"] = free("auto", "vLLM if it is installed")
    prompts: Count = setting(128, "problems in a step, over all ranks")
    demo_prompts: Natural = setting(128, "demo prompts in a step")
    group_size: Count = setting(8, "responses to a prompt")
    max_tokens: Count = setting(8192, "the limit on all that follows a prompt, in a response or a demo")
    stop: tuple[str, ...] = setting((), "strings that end a response, and a demo")
    cut_loops: bool = setting(False, "a response that repeats itself exactly is cut off there")
    environment: str = setting("", '"package.module:Class", which answers each turn of the policy')
    tools: tuple[str, ...] = setting((), '"package.module:function", or "python" for a sandboxed interpreter')
    max_turns: Count = setting(8, "of the policy, with an environment or tools")
    max_reply_chars: Count = setting(8000, "a tool's output or an environment's message is cut there")
    timeout: Seconds = free(60.0, "seconds for one call of a tool or an environment")
    concurrency: Count = free(256, "calls of tools and environments at once, in each rank")
    temperature: Positive = setting(1.0, "for sampling; of a generation config only EOS ids count")
    batch_size: Count = free("auto", "responses at once in the transformers engine")
    max_logprob_gap: Limit = free("auto", "a larger logprob_gap stops the run: 0.01, in bf16 0.2")
    resample: Natural = setting(0, "extra rounds that replace problems whose rewards are all equal")
    speculation: Natural = free(0, "draft tokens for vLLM's suffix decoding")
    tensor_parallel: Count = free("auto", "GPUs that share one vLLM engine: the fewest that have room")
    vllm: dict[str, Any] = free({}, "arguments for vLLM, over our own")


@dataclass(frozen=True)
class RewardSettings:
    function: str = setting("math", '"math-strict", "math-verify", "none", "module:name", "file.py:name"')
    timeout: Seconds = free(10.0, "seconds for one response, after which its reward is 0")
    right_at: float = setting(1.0, "the least reward that counts as right")
    special_tokens: bool = setting("auto", "in the text for your own function: on")
    workers: Count = free("auto", "processes of each rank: one a core, up to 32")
    concurrency: Count = free(64, "calls of an async function at once, in each rank")
    memory_gib: Limit = free("auto", "for a worker: 2 if built in, else half of the machine's")


@dataclass(frozen=True)
class LossSettings:
    objective: Literal["clip", "gspo", "cispo"] = setting("clip", "a token's term in the policy gradient")
    average: Literal["limit", "tokens", "sequences"] = setting("limit", "what the terms are divided by")
    advantage: Literal["centred", "standardised"] = setting("centred", "from a group's rewards")
    kl_coef: Size = setting(0.0, "the weight of a KL term on the problems")
    mask_cut_off: bool = setting(False, "a response that met the limit gets no policy gradient")
    overlong_tokens: Natural = setting(0, "DAPO's length penalty, over so many last tokens; 0 for none")
    keep_tied: Share = setting(1.0, "the share of problem groups with equal rewards that is trained on")
    policy_scale: Size = setting(
        4.0, 'weighs the policy gradient; by default 1 unless loss.average is "limit"'
    )
    entropy_coef: Size = setting(1e-4, "the weight of the entropy bonus")
    dpo_coef: Size = setting(0.01, "the weight of the DPO term, in FEST-DPO and SPIN")
    betas: tuple[Size, Size, Size] = setting(
        (0.005, 0.01, 0.05), "DPO's beta, for a rollout: in an all-wrong group, wrong, right"
    )
    w_baseline: bool = setting(False, "FEST-GRPO: the last update's mean w is added to the advantage -w")
    clip_low: Bound = setting(0.2, "the clipped ratio's floor is 1 less this")
    clip_high: Bound = setting(0.3, "the clipped ratio's cap is 1 plus this")
    importance_cap: Size = setting(0.0, "of truncated importance weights: 0 for none; 2 is usual")
    demo_coef: Size = setting(1.0, "weighs the demos in HPT, CHORD, SRFT and fest-grpo-fixed, or a teacher")
    queue_size: Count = setting(512, "demos in an extra update of ReLIFT or MIFO")
    refresh_every: Natural = setting(0, "steps after which SPIN's reference becomes the policy; 0 for never")


@dataclass(frozen=True)
class OptimSettings:
    lr: Size = setting(1e-5, "the learning rate, from which a cosine schedule falls")
    warmup_steps: Natural = setting(0, "of a linear rise, before the cosine")
    final_lr: Size | Literal["constant"] = setting("auto", "where the cosine ends: half of optim.lr")
    decay_steps: Count = setting(714, "the cosine's length; it moves once a step, and is then flat")
    updates_per_step: Count = setting(2, "must divide rollout.prompts and rollout.demo_prompts")
    micro_batch_tokens: Count = free("auto", "a longer sequence is a micro-batch by itself")
    recompute_above: Natural = free("auto", "activations are kept for this many tokens")
    shard: bool = free("auto", "FSDP2 over the ranks: on where a copy on each GPU does not fit")
    offload_optimizer: bool = free("auto", "the fp32 master weights and AdamW's state in host memory")
    offload_reference: bool = free("auto", "the reference model and the teacher in host memory")
    offload_frozen: bool = free("auto", "LoRA's frozen weights in host memory while vLLM samples")
    adam_betas: tuple[Decay, Decay] = setting((0.9, 0.999), "AdamW's decay rates, in extra updates too")
    adam_eps: Positive = setting(1e-8, "AdamW's epsilon")
    weight_decay: Size = setting(0.01, "on every parameter")
    max_grad_norm: Limit = setting(1.0, "the gradient is clipped to this")
    skip_grad_norm: Limit = setting(80.0, "an update is skipped if its norm is above this, or not finite")
    extra_lr: Size = setting(1e-6, "of the second AdamW, which makes the extra updates")
    extra_max_grad_norm: Limit = setting(0.5, "an extra update's gradient is clipped to this")


@dataclass(frozen=True)
class CheckpointSettings:
    every: Natural = free(10, "steps between checkpoints, with one at the last step; 0 for none")
    keep: Count = free(2, "how many of the newest checkpoints are kept")
    background: bool = free("auto", "written beside the next step: where host memory has room for a copy")


@dataclass(frozen=True)
class EvalSettings:
    files: tuple[str, ...] = free((), "benchmarks to evaluate on while training")
    every: Natural = free(0, "steps between evaluations, from step 0; 0 for the last step alone")
    samples: Count = free(8, "k, the responses to each problem; by default 1 if greedy")
    temperature: Size = free(0.6, "of an evaluation's responses; 0 is greedy")
    top_p: Share = free(1.0, "sample among the fewest likeliest tokens that have this much probability")
    max_tokens: Count = free("auto", "rollout.max_tokens, or what the model's positions leave")
    keep_best: bool = free(False, "the model with the highest eval/avg so far, in best/")


@dataclass(frozen=True)
class LogSettings:
    rollouts_every: Natural = free(1, "steps between files in rollouts/; 0 for none")
    compress_rollouts: bool = free(False, "gzip the files in rollouts/")
    hang_minutes: Limit = free("auto", "with no progress, end the run: 30, or twice reward.timeout")
    term_grad_norms: bool = free(False, "each stream's gradient norm apart, for 4 more bytes a parameter")
    tensorboard: bool = free(True, "write TensorBoard's events into the run's folder")
    wandb: str = free("", "a Weights & Biases project")
    wandb_name: str = free("", "the run's name there; by default its folder's")


@dataclass(frozen=True)
class Recipe:
    method: str = setting("fest-grpo", 'one of ours, or "package.module:name"')
    steps: Count = free(600, "the run's length; a step samples once, and then makes its updates")
    epochs: Size = free(0.0, "passes over the problems, in place of steps")
    seed: Natural = setting(0, "for shots, order and sampling")
    out: str = free("", "the run's folder; by default runs/METHOD")
    start_from: str = setting("", "another run's checkpoint, to go on from under these settings")
    model: ModelSettings = field(default_factory=ModelSettings)
    data: DataSettings = field(default_factory=DataSettings)
    rollout: RolloutSettings = field(default_factory=RolloutSettings)
    reward: RewardSettings = field(default_factory=RewardSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    optim: OptimSettings = field(default_factory=OptimSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    log: LogSettings = field(default_factory=LogSettings)
    own: dict[str, Any] = field(default_factory=dict)  # those that the method declares

    def values(self) -> dict[str, Any]:
        """By dotted key, as in "optim.lr"."""
        own = {OWN + name: value for name, value in self.own.items()}
        return {key: attrgetter(key)(self) for key in SETTINGS} | own

    def types(self) -> dict[str, Any]:
        """As a user may give them."""
        return {
            key: Literal["auto"] | each.type if each.default_factory() == "auto" else each.type  # type: ignore
            for key, each in SETTINGS.items()
        }

    def changed(self, changes: dict[str, Any]) -> "Recipe":
        recipe = self
        for key, value in changes.items():
            section, _, name = key.rpartition(".")
            if key.startswith(OWN):
                value = recipe.own | {name: value}
            elif section:
                value = replace(getattr(recipe, section), **{name: value})
            recipe = replace(recipe, **{section or name: value})
        return recipe

    def filled(self, values: dict[str, Any]) -> "Recipe":
        """With those of the values whose key is still "auto"."""
        return self.changed({key: value for key, value in values.items() if attrgetter(key)(self) == "auto"})


SETTINGS = {
    f"{top.name}.{each.name}" if each is not top else top.name: each
    for top in fields(Recipe)
    if top.name != "own"
    for each in (fields(top.type) if is_dataclass(top.type) else [top])
}
REWARD_KEYS = [key for key in SETTINGS if key.startswith("reward.")]
FREE = {key for key, each in SETTINGS.items() if each.metadata["free"]}
TO_SUIT_THE_MACHINE = {key for key in FREE if Recipe().values()[key] == "auto"}
