"""The options of the policy gradient, against the formulas and against TRL."""

import json
import shutil
from dataclasses import replace

import pytest
import torch

from fest_fast.methods import Part, Rollout, Tally, centred_rewards
from tests.tiny import EOS, load_recipe, tiny_model, tiny_tokenizer

from .parts import made_up, rollouts_of, sweep, tiny_learner
from .replay import LOUD, assert_replays
from .runs import assert_same_run, interrupted, json_lines, launch

FLAGS = f"{LOUD} --steps 2 --log.term_grad_norms true --log.tensorboard false --checkpoint.every 0"
GSPO = "--loss.objective gspo --loss.clip_low 0.05 --loss.clip_high 0.05"
TOGETHER = "--loss.advantage standardised --loss.mask_cut_off true --loss.kl_coef 0.5 --loss.keep_tied 0.5"
CASES = {
    "gspo": GSPO,
    "cispo": "--loss.objective cispo",
    "tokens": "--loss.average tokens",
    "sequences": "--loss.average sequences",
    "standardised": "--loss.advantage standardised",
    "kl": "--method grpo --loss.kl_coef 0.5",
    "mask": "--loss.mask_cut_off true",
    "keep_tied": "--loss.keep_tied 0.5 --rollout.prompts 8",
    "resample": "--rollout.resample 2",
    "importance": f"{GSPO} --loss.importance_cap 1.0 --loss.kl_coef 0.5",
    "all on fest-grpo": f"{TOGETHER} {GSPO} --loss.average tokens --optim.micro_batch_tokens 14",
    "all on fest-dpo": f"{TOGETHER} --method fest-dpo --loss.objective cispo --loss.average tokens",
    "all on luffy": f"{TOGETHER} --method luffy --loss.average sequences",
    "all on hpt-g": f"{TOGETHER} --method hpt-g --loss.average tokens --loss.entropy_coef 0",
    "all on srft": f"{TOGETHER} --method srft --loss.average sequences --rollout.resample 1",
    "triton": f"{TOGETHER} {GSPO} --model.kernels triton",
}
QUICK = ["importance", *(name for name in CASES if name.startswith("all on"))]  # which have every option


@pytest.mark.parametrize("name", sweep(CASES, QUICK))
def test_an_option_follows_its_formula(workshop, name):
    metrics = assert_replays(workshop.train(FLAGS, flags := CASES[name]))
    assert any(0 < line["problems/cut_off"] < 1 for line in metrics)
    assert "kl_coef" not in flags or metrics[-1]["problems/kl"] > 0


@pytest.mark.slow
def test_every_option_follows_its_formula_on_two_ranks(workshop):
    commands = [workshop.arguments(FLAGS, flags, out=name) for name, flags in CASES.items()]
    result = launch(
        [json.dumps(commands)], ranks=2, module="tests.trainer.several_runs", CUDA_VISIBLE_DEVICES=""
    )
    assert result.returncode == 0, result.stderr
    for name in CASES:
        assert_replays(workshop.folder / name)


def tied_groups(run, step):
    rewards = {}
    for row in json_lines(run / f"rollouts/{step}.jsonl"):
        rewards.setdefault(row["group"], set()).add(row["reward"])
    return sum(len(each) == 1 for each in rewards.values())


def test_resampling_replaces_tied_problems_and_resumes(workshop):
    flags = "--method grpo --rollout.prompts 8 --rollout.group_size 2 --checkpoint.every 2 --loss.kl_coef 0.1"
    plain, whole = (
        workshop.train(flags, "--steps 1", out="plain"),
        workshop.train(flags, "--rollout.resample 20", out="whole"),
    )
    before, after = (json_lines(run / "metrics.jsonl")[0] for run in (plain, whole))
    assert (
        after["problems/resampled"]
        >= tied_groups(plain, 1)
        > 0
        == sum(tied_groups(whole, n) for n in (1, 2, 3))
    )
    assert (after["reward"], after["problems/reward"]) == (before["reward"], 0.5)
    interrupted(shutil.copytree(whole, workshop.folder / "run"), 2)
    assert_same_run(workshop.train(flags, "--rollout.resample 20"), whole)


def test_resampling_hides_no_failure_of_the_reward(workshop):
    """Every group is tied, so each of the ten problems is graded twice."""
    flags = "--method grpo --steps 1 --rollout.prompts 10 --reward.function tests.rewards:fails_on_9"
    (line,) = json_lines(workshop.train(flags, "--rollout.resample 1") / "metrics.jsonl")
    assert (line["problems/resampled"], line["verifier/error"]) == (10, 2 * 3)


def gradient_of(learner, part):
    learner.optimizer.zero_gradient()
    learner.method.on_problems(part, Tally())
    return learner.optimizer.gradient.clone().cpu()


def test_the_recipe_standardises_the_default_advantages_and_no_others():
    def gradient(advantage, *advantages):
        learner = tiny_learner(method="grpo", loss__advantage=advantage, loss__entropy_coef=0.0)
        learner.optimizer.zero_gradient()
        learner.method.reinforce(Part.of("problems", made_up([[1, 0]])), Tally(), *advantages)
        return learner.optimizer.gradient

    centred = gradient("centred")
    torch.testing.assert_close(gradient("standardised"), centred / (0.5**0.5 + 1e-4))
    torch.testing.assert_close(gradient("standardised", centred_rewards), centred)


def test_the_mean_gradient_over_draws_of_tied_groups_is_the_full_one():
    groups, settings = made_up([[1, 1], [1, 0], [0, 0]]), {"method": "grpo", "optim__updates_per_step": 1}
    learner = tiny_learner(**settings, loss__keep_tied=0.3, loss__entropy_coef=1.0)
    full, gradients, draws = gradient_of(learner, Part.of("problems", groups)), {}, []
    for step in range(1, 4001):
        ((part, _),) = learner.split(step, {"problems": groups, "demos": []})
        draws.append(drawn := tuple(group.tied_weight for group in part.groups))
        if drawn not in gradients:
            gradients[drawn] = gradient_of(learner, part)
    assert len(gradients) == 4 and all((x - full).norm() > 0.2 * full.norm() for x in gradients.values())
    chances = {drawn: (0.3 if drawn[0] else 0.7) * (0.3 if drawn[2] else 0.7) for drawn in gradients}
    assert {drawn: draws.count(drawn) / 4000 for drawn in gradients} == pytest.approx(chances, abs=0.025)
    torch.testing.assert_close(sum(chances[drawn] * x for drawn, x in gradients.items()), full)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        (
            {"average": "tokens", "mask_cut_off": True},
            {"loss_type": "dapo", "mask_truncated_completions": True},
        ),
        (
            {"average": "sequences", "advantage": "standardised"},
            {"loss_type": "grpo", "scale_rewards": "group"},
        ),
        (
            {
                "objective": "gspo",
                "average": "sequences",
                "kl_coef": 0.3,
                "clip_low": 0.05,
                "clip_high": 0.05,
            },
            {
                "importance_sampling_level": "sequence",
                "loss_type": "grpo",
                "beta": 0.3,
                "epsilon": 0.05,
                "epsilon_high": 0.05,
            },
        ),
        ({"objective": "cispo", "average": "tokens"}, {"loss_type": "cispo", "epsilon_high": 1.3}),
        ({"kl_coef": 0.3, "mask_cut_off": True}, {"beta": 0.3, "mask_truncated_completions": True}),
    ],
    ids=["dr-grpo", "dapo", "grpo", "gspo", "cispo", "kl"],
)
def test_an_option_gives_trls_gradient(tmp_path, monkeypatch, ours, theirs):
    """TRL makes the advantages, masks and counts from the rollouts and rewards itself."""
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    groups = made_up([[1, 0, 0], [1, 1, 1], [0.2, 1, 0]])
    for group, cut in zip(groups, (1, 2, None), strict=True):
        group.rollouts[:] = [
            Rollout(r.prompt, r.response + ([] if n == cut else [EOS]), cut_off=n == cut, verdict=r.verdict)
            for n, r in enumerate(group.rollouts)
        ]
    rollouts, generator = rollouts_of(groups), torch.Generator().manual_seed(0)
    options = {
        f"loss__{key}": value for key, value in (ours | {"policy_scale": 1.0, "entropy_coef": 0.1}).items()
    }
    learner = tiny_learner(method="grpo", rollout__max_tokens=13, **options)
    for rollout, x in zip(rollouts, learner.policy.logprobs(rollouts), strict=True):
        rollout.old_logprobs, rollout.ref_logprobs = x + 0.3 * torch.randn(2, len(x), generator=generator).to(
            x
        )

    tiny_model().save_pretrained(tmp_path)
    settings = {
        "loss_type": "dr_grpo",
        "scale_rewards": "none",
        "epsilon_high": 0.3,
        "entropy_coef": 0.1,
    } | theirs
    sizes = {"num_generations": 3, "per_device_train_batch_size": 9, "max_completion_length": 13}
    made = {
        "prompt_ids": [r.prompt for r in rollouts],
        "completion_ids": [r.response for r in rollouts],
        "logprobs": None,
    }
    trainer = trl.GRPOTrainer(
        str(tmp_path),
        reward_funcs=lambda **_: [float(rollout.reward) for rollout in rollouts],
        args=trl.GRPOConfig(tmp_path, use_cpu=True, bf16=False, report_to="none", **sizes, **settings),
        train_dataset=datasets.Dataset.from_dict({"prompt": [""] * 3}),
        processing_class=tiny_tokenizer(),
        rollout_func=lambda prompts, trainer: made,
    )
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    inputs = trainer._generate_and_score_completions([{"prompt": ""}] * 9)
    for name in ("old", "ref"):
        stored = [getattr(rollout, f"{name}_logprobs").cpu() for rollout in rollouts]
        inputs[f"{name}_per_token_logps"] = torch.nn.utils.rnn.pad_sequence(stored, batch_first=True)
    trainer.compute_loss(trainer.model, inputs).backward()
    expected = torch.cat([parameter.grad.flatten() for parameter in trainer.model.parameters()])
    assert (gradient_of(learner, Part.of("problems", groups)) - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize("objective", ["gspo", "cispo", "clip"])
def test_a_ratio_that_overflows_where_it_is_clipped_leaves_the_gradient_finite(objective):
    learner, (group,) = tiny_learner(method="grpo", loss__objective=objective), made_up([[1, 0.5, 0]])
    for rollout in group.rollouts[:2]:
        rollout.old_logprobs = torch.full((len(rollout.response),), -200.0, device=learner.policy.device)
    learner.policy.score_old(group.rollouts[2:])
    assert gradient_of(learner, Part.of("problems", [replace(group)])).isfinite().all()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (
            "--method sft --loss.objective gspo",
            'loss.objective = "gspo" applies to the policy gradient, which sft',
        ),
        ("--method spin --loss.mask_cut_off true", "loss.mask_cut_off = true applies to the policy gradient"),
        ("--method spin --loss.kl_coef 0.1", "loss.kl_coef = 0.1 applies to the problems, which spin"),
        ("--method sft --rollout.resample 1", "rollout.resample = 1 applies to the problems"),
        ("--loss.advantage standardised --rollout.group_size 1", "needs rollout.group_size above 1"),
        ("--loss.keep_tied 0", "above 0, and at most 1"),
    ],
)
def test_an_option_with_no_meaning_is_refused_by_name(workshop, capsys, flags, cause):
    assert cause in workshop.refusal(capsys, flags)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dapo", ("clip", "tokens", "standardised", True, 0.2, 0.28, 16, 16, True)),
        ("gspo", ("gspo", "sequences", "standardised", False, 3e-4, 4e-4, 8, 4, False)),
        ("cispo", ("cispo", "tokens", "standardised", False, 0.2, 4.0, 16, 16, True)),
        ("dr-grpo", ("clip", "limit", "centred", False, 0.2, 0.2, 8, 8, False)),
    ],
)
def test_the_recipes_of_other_papers(name, expected):
    recipe = load_recipe(name)
    loss, rollout = recipe.loss, recipe.rollout
    terms = (loss.objective, loss.average, loss.advantage, loss.mask_cut_off, loss.clip_low, loss.clip_high)
    assert (*terms, rollout.group_size, recipe.optim.updates_per_step, rollout.resample > 0) == expected
    assert (recipe.method, recipe.out, loss.policy_scale, loss.entropy_coef) == ("grpo", f"runs/{name}", 1, 0)


def test_policy_scale_is_1_by_default_with_a_mean_and_may_still_be_set():
    assert load_recipe("fest-grpo", ["--loss.average", "tokens"]).loss.policy_scale == 1
    assert load_recipe("gspo", ["--loss.policy_scale", "4"]).loss.policy_scale == 4
