"""What a key that is none of ours may have meant. docs/recipes.md says how each value carries over."""

from collections.abc import Collection
from difflib import get_close_matches

# Ours, and the ends of TRL's and verl's names for it.
ELSEWHERE = {
    "steps": "max_steps total_training_steps",
    "epochs": "num_train_epochs total_epochs",
    "out": "output_dir default_local_dir",
    "model.teacher": "teacher_model_name_or_path",
    "model.lora_targets": "target_modules",
    "data.problems": "train_dataset train_files",
    "data.problem_column": "prompt_key",
    "data.max_prompt_tokens": "max_prompt_length",
    "data.template_options": "chat_template_kwargs apply_chat_template_kwargs",
    "rollout.engine": "use_vllm rollout.name",
    "rollout.prompts": "generation_batch_size train_batch_size",
    "rollout.group_size": "num_generations rollout.n",
    "rollout.max_tokens": "max_completion_length max_response_length",
    "rollout.tensor_parallel": "vllm_tensor_parallel_size tensor_model_parallel_size",
    "reward.function": "reward_funcs custom_reward_function.path",
    "loss.objective": "importance_sampling_level loss_mode",
    "loss.average": "loss_type loss_agg_mode",
    "loss.advantage": "scale_rewards norm_adv_by_std_in_grpo",
    "loss.kl_coef": "beta kl_loss_coef",
    "loss.mask_cut_off": "mask_truncated_completions",
    "loss.overlong_tokens": "soft_punish_cache overlong_buffer_cfg.len",
    "loss.clip_low": "epsilon clip_ratio clip_ratio_low",
    "loss.clip_high": "epsilon_high clip_ratio_high",
    "loss.importance_cap": "vllm_importance_sampling_clip_max rollout_is_threshold",
    "optim.lr": "learning_rate",
    "optim.final_lr": "lr_scheduler_type min_lr_ratio",
    "optim.updates_per_step": "steps_per_generation gradient_accumulation_steps ppo_mini_batch_size",
    "optim.micro_batch_tokens": "per_device_train_batch_size ppo_max_token_len_per_gpu",
    "optim.adam_betas": "adam_beta1 adam_beta2 optim.betas",
    "optim.max_grad_norm": "grad_clip clip_grad",
    "checkpoint.every": "save_steps save_freq",
    "checkpoint.keep": "save_total_limit max_actor_ckpt_to_keep",
    "eval.files": "eval_dataset val_files",
    "eval.every": "eval_steps test_freq",
    "eval.samples": "num_generations_eval val_kwargs.n",
    "log.wandb": "report_to project_name",
    "log.wandb_name": "run_name experiment_name",
}


def suggestion(key: str, known: Collection[str]) -> str:
    """The end of a message, or "". A peer's name comes before nearness: `beta` is not our `betas`."""
    for ours, theirs in ELSEWHERE.items():
        if ours in known and any(f".{key}".endswith(f".{name}") for name in theirs.split()):
            return f"; did you mean {ours}? docs/recipes.md carries TRL's and verl's settings over"
    section, _, name = key.rpartition(".")
    alike = get_close_matches(name, [other.split(".")[-1] for other in known], 1, 0.8)
    named = [other for other in known if other.split(".")[-1] in alike or other.startswith(f"{key}.")]
    close = get_close_matches(key, named, 1, 0) if section else named
    close = close or get_close_matches(key, known, 1, 0.7)
    return f"; did you mean {close[0]}?" if close else ""
