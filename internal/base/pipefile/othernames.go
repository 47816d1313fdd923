package pipefile

// home is where a setting goes that is no key of the file's own.
type home struct {
	text string
	// method is that of the stage whose args it is. It is empty for a model's config.
	method string
	trains bool
}

var (
	inFile        home
	modelConfig   = home{text: "each model's config"}
	engineConfig  = home{text: "the config of builtin:vllm or builtin:sglang"}
	trainerConfig = home{text: "the trainer's config", trains: true}
	trainArgs     = home{text: "the args of trainer.train", method: "train"}
	updateArgs    = home{text: "the args of trainer.train, sft or dpo", method: "train"}
	textArgs      = home{text: "the args of trainer.sft or trainer.dpo", method: "sft"}
	criticArgs    = home{text: "the args of critic.train", method: "train"}
	generateArgs  = home{text: "the args of policy.generate", method: "generate"}
	grpoArgs      = home{text: "the args of advantage.grpo", method: "grpo"}
	gaeArgs       = home{text: "the args of advantage.gae", method: "gae"}
)

// otherName says what has become of some keys of TRL, verl and their like.
type otherName struct {
	// theirs lists them. One with dots matches the end of a dotted key, and the longest match counts.
	theirs string
	// ours is empty where no key stands for them.
	ours string
	home home
	note string
}

var otherNames = []otherName{
	// The file's own keys.
	{"dataset", "data", inFile, ""},
	{"train_files prompt_data data_path file train_dataset dataset_name", "data.path", inFile, ""},
	{"batch_size train_batch_size rollout_batch_size global_batch_size sample_per_episode gen_batch_size", "data.prompts_per_step", inFile, ""},
	{"per_device_train_batch_size generation_batch_size steps_per_generation gradient_accumulation_steps", "data.prompts_per_step", inFile,
		"which counts a whole step's prompts over all ranks; the trainer's arg micro_batch_tokens bounds a pass"},
	{"n num_generations n_samples_per_prompt group_size num_inference_per_prompt rollout_n", "data.samples_per_prompt", inFile, ""},
	{"total_epochs num_train_epochs num_episodes", "data.epochs", inFile, ""},
	{"shuffle_dataset", "data.shuffle", inFile, ""},
	{"prompt_key dataset_text_field reward_fn_key", "data.columns", inFile, "as in {prompt: question}"},
	{"dataset_config dataset_config_name config_name data.name data.config", "data.subset", inFile, ""},
	{"dataset_train_split", "data.split", inFile, ""},
	{"dataset_test_split", "evaluation.data.split", inFile, ""},
	{"dataset_revision data.revision data_files data_dir", "data.path", inFile, "as in hf://datasets/OWNER/NAME@REVISION/FILES"},
	{"formatting_func preprocess data.filter", "data.map", inFile, "as python:FILE:NAME"},
	{"dataset_mixture dataset_mixer prompt_data_probs probabilities data.weights", "data.path", inFile, "as in [{path: FILE, weight: 3}, {path: FILE, weight: 1}]"},
	{"sep delimiter", "data.separator", inFile, ""},
	{"max_steps num_steps total_steps total_training_steps iterations", "steps", inFile, ""},
	{"experiment_name run_name exp_name", "name", inFile, ""},
	{"data_seed data_loader_seed", "seed", inFile, ""},
	{"full_determinism", "deterministic", inFile, ""},
	{"stages pipeline", "flow", inFile, ""},
	{"logger report_to logging", "report", inFile, ""},
	{"logging_steps log_interval logging_strategy", "report.print_every_steps", inFile, ""},
	{"log_completions log_val_generations rollout_data_dir", "report.sample_every_steps", inFile, ""},
	{"num_completions_to_print", "report.sample_rows", inFile, ""},
	{"project_name", "report.wandb.project", inFile, ""},
	{"eval validation do_eval", "evaluation", inFile, ""},
	{"test_freq eval_steps eval_interval eval_strategy", "evaluation.every_steps", inFile, ""},
	{"val_before_train eval_on_start", "evaluation.at_start", inFile, ""},
	{"validation_data_dir", "evaluation.save_rows", inFile, ""},
	{"metric_for_best_model load_best_model_at_end greater_is_better", "checkpoint.best", inFile, "which names the metric, as in eval/reward/mean"},
	{"early_stopping early_stopping_patience early_stopping_threshold", "stop_when", inFile, "as in {metric: eval/reward/mean, patience: 3}"},
	{"val_files eval_dataset", "evaluation.data", inFile, ""},
	{"val_max_samples", "evaluation.prompts", inFile, ""},
	{"num_generations_eval val_kwargs.n", "evaluation.samples_per_prompt", inFile, ""},
	{"per_device_eval_batch_size val_batch_size", "evaluation.flow.INDEX.micro_batch_rows", inFile, ""},
	{"save_freq save_steps save_interval save_strategy every interval", "checkpoint.every_steps", inFile, ""},
	{"save_total_limit max_ckpt_num max_actor_ckpt_to_keep max_critic_ckpt_to_keep", "checkpoint.keep", inFile, ""},
	{"max_restarts max_retries max_failures", "retries.infrastructure", inFile, ""},
	{"num_replicas num_replica num_workers workers data_parallel_size vllm_num_engines nnodes", "models.NAME.replicas", inFile, ""},
	{"tensor_parallel_size tensor_model_parallel_size vllm_tensor_parallel_size world_size fsdp_size", "models.NAME.ranks", inFile, ""},
	{"trainable", "models.NAME.trains", inFile, ""},
	{"env_vars runtime_env environment", "models.NAME.env", inFile, ""},
	{"labels node_selector", "models.NAME.on", inFile, ""},
	{"vllm_mode vllm_enable_sleep_mode hybrid_engine free_cache_engine param_offload optimizer_offload", "models.NAME.colocate", inFile, ""},
	{"gpu num_gpus num_gpu n_gpus n_gpus_per_node gpu_per_process use_cpu", "models.NAME.resources.gpus", inFile, ""},
	{"cpu num_cpus cpu_per_process", "models.NAME.resources.cpus", inFile, ""},
	{"environment_factory tool_config_path max_tool_calling_iterations max_assistant_turns", "models.NAME.actor", inFile,
		"as python:callboard.agents:ToolAgent, with tools, environment and max_turns in its config"},
	{"use_vllm rollout.name", "models.NAME.actor", inFile, "as builtin:vllm or builtin:sglang"},
	{"custom_reward_function", "models.NAME.actor", inFile, "as python:FILE:NAME"},
	{"reward_funcs reward_fns", "models.NAME.rewards", inFile, "as in {NAME: {actor: python:FILE:NAME}}"},
	{"reward_weights", "models.NAME.rewards.NAME.weight", inFile, ""},
	{"adv_estimator", "flow.INDEX.call", inFile, "as advantage.grpo, rloo, reinforce_pp, reinforce_pp_baseline or gae"},
	{"filter_groups", "flow.INDEX.call", inFile, "as filter.varied, with refill_rounds"},
	{"balance_batch", "flow.INDEX.route", inFile, ""},
	{"micro_batch_size micro_rollout_batch_size log_prob_micro_batch_size log_prob_micro_batch_size_per_gpu", "flow.INDEX.micro_batch_rows", inFile, ""},
	{"max_tokens_per_gpu max_token_len_per_gpu log_prob_max_token_len_per_gpu", "flow.INDEX.micro_batch_tokens", inFile, ""},
	{"max_num_gen_batches", "flow.INDEX.refill_rounds", inFile, ""},
	{"timeout", "flow.INDEX.deadline", inFile, ""},
	{"loop multi_turn", "flow.INDEX.repeat", inFile, ""},

	// Models' config.
	{"model_name_or_path model_name model.path", "model", modelConfig, ""},
	{"model_revision", "revision", modelConfig, ""},
	{"trust_remote_code", "trust_remote_code", modelConfig, ""},
	{"dtype torch_dtype model_dtype bf16 fp16", "dtype", modelConfig, "as bfloat16 or float32"},
	{"attn_implementation", "attention", modelConfig, ""},
	{"gpu_memory_utilization vllm_gpu_memory_utilization max_model_len vllm_max_model_length enforce_eager max_num_seqs max_num_batched_tokens engine_kwargs",
		"flags", engineConfig, "as on the engine's command line"},
	{"learning_rate lr", "learning_rate", trainerConfig, ""},
	{"lr_scheduler_type lr_scheduler warmup_style", "schedule", trainerConfig, "as constant, linear or cosine"},
	{"warmup_steps lr_warmup_steps warmup_ratio lr_warmup_steps_ratio", "warmup_steps", trainerConfig, "as a count"},
	{"weight_decay", "weight_decay", trainerConfig, ""},
	{"betas adam_beta1 adam_beta2", "betas", trainerConfig, "as in [0.9, 0.999]"},
	{"adam_epsilon", "epsilon", trainerConfig, ""},
	{"max_grad_norm grad_clip clip_grad", "max_grad_norm", trainerConfig, ""},
	{"gradient_checkpointing enable_gradient_checkpointing", "gradient_checkpointing", trainerConfig, ""},
	{"fsdp fsdp_config deepspeed actor.strategy critic.strategy", "strategy", trainerConfig, "as ddp, fsdp or hsdp"},
	{"use_peft peft_config", "lora", trainerConfig, "as in {rank: 16, alpha: 32}"},
	{"lora_r lora_rank lora.r", "lora.rank", trainerConfig, ""},
	{"lora_alpha", "lora.alpha", trainerConfig, ""},
	{"lora_target_modules target_modules", "lora.target_modules", trainerConfig, ""},

	// Stages' args.
	{"max_completion_length max_response_length response_length max_tokens", "max_new_tokens", generateArgs, ""},
	{"temperature", "temperature", generateArgs, ""},
	{"do_sample", "temperature", generateArgs, "where 0 is greedy"},
	{"top_p", "top_p", generateArgs, ""},
	{"top_k", "top_k", generateArgs, ""},
	{"chat_template_kwargs apply_chat_template_kwargs", "template_args", generateArgs, ""},
	{"scale_rewards norm_adv_by_std_in_grpo", "normalize", grpoArgs, ""},
	{"gamma", "gamma", gaeArgs, ""},
	{"lam", "lambda", gaeArgs, ""},
	{"use_kl_in_reward kl_ctrl", "kl_weight", gaeArgs, "or of advantage.reinforce_pp"},
	{"kl_penalty", "kl_estimator", gaeArgs, "or of advantage.reinforce_pp"},
	{"loss_type", "loss", trainArgs, "as ppo, gspo, cispo or python:FILE:NAME; GRPO, Dr. GRPO and DAPO differ in the arg aggregation, and sft and dpo have one loss each"},
	{"loss_mode", "loss", trainArgs, "as ppo, gspo, cispo or python:FILE:NAME"},
	{"importance_sampling_level", "loss", trainArgs, "where gspo weighs whole sequences"},
	{"beta", "kl_weight", trainArgs, "and beta in those of trainer.dpo"},
	{"kl_loss_coef use_kl_loss kl_coef", "kl_weight", trainArgs, ""},
	{"kl_loss_type", "kl_estimator", trainArgs, "where low_var_kl is k3"},
	{"epsilon epsilon_low epsilon_high clip_ratio clip_ratio_low clip_ratio_high cliprange", "clip", trainArgs, "as one value or [low, high]"},
	{"clip_ratio_c", "dual_clip", trainArgs, ""},
	{"delta", "dual_clip", trainArgs, "which caps the ratio only where the advantage is negative"},
	{"loss_agg_mode", "aggregation", trainArgs, ""},
	{"loss_scale_factor", "norm_length", trainArgs, ""},
	{"entropy_coef entropy_coeff", "entropy_bonus", trainArgs, ""},
	{"mask_truncated_completions", "mask_truncated", trainArgs, ""},
	{"vllm_importance_sampling_correction vllm_importance_sampling_cap vllm_importance_sampling_clip_max tis_imp_ratio_cap rollout_correction rollout_is rollout_is_threshold",
		"importance_cap", trainArgs, "where 0 is off"},
	{"num_iterations ppo_epochs num_ppo_epochs", "epochs", trainArgs, ""},
	{"ppo_mini_batch_size mini_batch_size", "mini_batch_rows", updateArgs, "which counts rows, not prompts"},
	{"ppo_micro_batch_size ppo_micro_batch_size_per_gpu", "micro_batch_rows", updateArgs, ""},
	{"ppo_max_token_len_per_gpu use_dynamic_bsz", "micro_batch_tokens", updateArgs, ""},
	{"max_length max_seq_length", "max_length", textArgs, ""},
	{"cliprange_value", "clip", criticArgs, ""},

	// No key stands for these.
	{"output_dir default_local_dir", "", inFile, "name the run folder with --out"},
	{"resume_from_checkpoint resume_mode resume_from_path", "", inFile, "add --resume to the command"},
	{"model_init_kwargs", "", inFile, "put revision, dtype, attention and trust_remote_code right in each model's config"},
	{"generation_kwargs", "", inFile, "put sampling settings right in the args of policy.generate"},
	{"max_prompt_length prompt_length filter_overlong_prompts truncation", "", inFile, "prompts are never cut, and one that leaves the model no room is dropped"},
	{"packing packing_strategy eval_packing padding_free use_remove_padding pad_to_multiple_of", "", inFile, "rows are packed without being asked"},
	{"completion_only_loss assistant_only_loss", "", inFile, "sft always learns from the completion or the assistant's turns alone"},
	{"precompute_ref_log_probs precompute_ref_batch_size ref_model", "", inFile, "a reference is a model with a stage of its own, such as reference.log_probs or reference.pair_log_probs"},
	{"sync_ref_model ref_model_mixup_alpha ref_model_sync_steps", "", inFile, "a reference keeps its first weights"},
	{"disable_dropout lora_dropout", "", inFile, "dropout is always off"},
	{"optim optim_args optimizer", "", inFile, "the optimizer is AdamW, unless a subclass of Trainer has its own make_optimizer"},
	{"remove_unused_columns", "", inFile, "each stage gets the columns that it reads"},
	{"dataset_num_proc dataloader_num_workers dataloader_pin_memory dataloader_drop_last ddp_find_unused_parameters average_tokens_across_devices " +
		"use_liger_kernel use_liger use_fused_kernels calculate_entropy calculate_log_probs return_raw_chat disable_tqdm do_train", "", inFile, "it is not needed, so remove it"},
	{"top_entropy_quantile off_policy_mask_threshold use_bias_correction_kl use_adaptive_entropy entropy_target sapo_temperature_neg sapo_temperature_pos " +
		"vllm_importance_sampling_mode vllm_importance_sampling_clip_min", "", inFile, "write a loss of your own, as loss: python:FILE:NAME in the args of trainer.train"},
	{"min_p repetition_penalty ignore_eos multi_objective_aggregation router_aux_loss_coef lr_scheduler_kwargs min_lr_ratio num_cycles truncation_mode " +
		"label_smoothing label_smoothing_factor loss_weights ld_alpha f_divergence_type use_weighting neftune_noise_alpha chat_template_path " +
		"torch_compile use_torch_compile activation_offloading enable_activation_offload ulysses_sequence_parallel_size pipeline_model_parallel_size " +
		"load_in_4bit load_in_8bit use_dora use_rslora lora_modules_to_save push_to_hub hub_model_id critic_warmup", "", inFile, "remove it"},
}
