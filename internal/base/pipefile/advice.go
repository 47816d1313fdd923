package pipefile

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
)

// examples shows each required key in use.
var examples = map[string]string{
	"version": fmt.Sprintf("version: %d", Version),
	"data":    "data: {path: FILE}",
	"path":    "path: FILE",
	"models":  "models: {NAME: {actor: builtin:NAME}}",
	"actor":   "actor: builtin:NAME, go:DIR:Type, exec:BINARY:Type or python:FILE_OR_MODULE:Name",
	"flow":    "flow: [{call: MODEL.METHOD}]",
	"call":    "call: MODEL.METHOD",
	"run":     "run: SHELL COMMAND",
}

// otherNames lists what other frameworks call our keys.
var otherNames = map[string][]string{
	"data.prompts_per_step":         {"batch_size", "train_batch_size", "rollout_batch_size", "global_batch_size", "sample_per_episode"},
	"data.samples_per_prompt":       {"n", "num_generations", "n_samples_per_prompt", "group_size", "num_inference_per_prompt"},
	"data.path":                     {"train_files", "prompt_data", "data_path", "file"},
	"data":                          {"dataset"},
	"data.epochs":                   {"total_epochs", "num_train_epochs", "num_episodes"},
	"data.separator":                {"sep", "delimiter"},
	"report.print_every_steps":      {"logging_steps", "log_interval"},
	"report":                        {"logger", "report_to", "logging"},
	"evaluation":                    {"eval", "validation"},
	"evaluation.every_steps":        {"test_freq", "eval_steps", "eval_interval"},
	"evaluation.at_start":           {"val_before_train", "eval_on_start"},
	"evaluation.data":               {"val_files", "eval_dataset"},
	"flow.INDEX.micro_batch_rows":   {"micro_batch_size", "micro_rollout_batch_size"},
	"flow.INDEX.micro_batch_tokens": {"max_tokens_per_gpu", "max_token_len_per_gpu"},
	"flow.INDEX.refill_rounds":      {"max_num_gen_batches"},
	"flow.INDEX.repeat":             {"loop"},
	"steps":                         {"max_steps", "num_steps", "total_steps", "total_training_steps", "iterations"},
	"name":                          {"experiment_name", "run_name", "exp_name"},
	"flow":                          {"stages", "pipeline"},
	"checkpoint.every_steps":        {"save_freq", "save_steps", "save_interval", "every", "interval"},
	"checkpoint.keep":               {"save_total_limit", "max_ckpt_num", "max_actor_ckpt_to_keep"},
	"models.NAME.replicas":          {"num_replicas", "num_replica", "num_workers", "workers", "data_parallel_size", "vllm_num_engines"},
	"models.NAME.ranks":             {"tensor_parallel_size", "tensor_model_parallel_size", "world_size"},
	"models.NAME.trains":            {"trainable"},
	"models.NAME.env":               {"env_vars", "runtime_env", "environment"},
	"models.NAME.on":                {"labels", "node_selector"},
	"models.NAME.resources.gpus":    {"gpu", "num_gpus", "num_gpu", "n_gpus", "n_gpus_per_node", "gpu_per_process"},
	"models.NAME.resources.cpus":    {"cpu", "num_cpus", "cpu_per_process"},
	"flow.INDEX.deadline":           {"timeout"},
	"retries.infrastructure":        {"max_restarts", "max_retries", "max_failures"},
}

// sections gives each section's place in the file.
var sections = []struct {
	reflect.Type
	key string
}{
	{reflect.TypeFor[File](), ""},
	{reflect.TypeFor[Data](), "data"},
	{reflect.TypeFor[Model](), "models.NAME"},
	{reflect.TypeFor[Resources](), "models.NAME.resources"},
	{reflect.TypeFor[Stage](), "flow.INDEX"},
	{reflect.TypeFor[Checkpoint](), "checkpoint"},
	{reflect.TypeFor[Report](), "report"},
	{reflect.TypeFor[WandB](), "report.wandb"},
	{reflect.TypeFor[Profile](), "profile"},
	{reflect.TypeFor[Evaluation](), "evaluation"},
	{reflect.TypeFor[Files](), "evaluation.data"},
	{reflect.TypeFor[Retries](), "retries"},
	{reflect.TypeFor[Command](), "setup.INDEX"},
}

// adviseOnKey returns the likely fix for an unknown key, and the section's key
// that it stands for, if there is one.
func adviseOnKey(key string, section reflect.Type) (advice, meant string) {
	known := keysOf(section)
	var here string
	var homes []string
	for _, s := range sections {
		if s.Type == section {
			here = s.key
		} else if slices.Contains(keysOf(s.Type), key) {
			homes = append(homes, settings.JoinKey(s.key, key))
		}
	}
	var ours string
	for home, names := range otherNames {
		if slices.Contains(names, key) {
			ours = home
		}
	}
	hint := suggest.Hint(key, known)
	for _, name := range known {
		if settings.JoinKey(here, name) == ours {
			return suggest.Hint(name, known), name
		}
	}
	for _, name := range known {
		if hint == suggest.Hint(name, known) {
			return hint, name
		}
	}
	switch {
	case ours != "":
		hint = "Callboard calls it " + ours
	case len(homes) > 0 && !strings.Contains(homes[0], "."):
		hint = "it belongs at the top level, so check its indentation"
	case len(homes) > 0:
		hint = "it belongs at " + strings.Join(homes, " or ")
	}
	if len(homes) == 0 && ours == "" {
		switch section {
		case reflect.TypeFor[Model]():
			hint += " (an actor's own settings go under config)"
		case reflect.TypeFor[Stage]():
			hint += " (a method's own settings go under args)"
		}
	}
	return hint, ""
}

// sectionFix advises on a single value or a list that stands for a section.
func sectionFix(section reflect.Type, fields []Field) string {
	for _, f := range fields {
		if f.Required || f.Key == "call" {
			return fmt.Sprintf("write {%s: ...}", f.Key)
		}
	}
	return "its keys are " + strings.Join(keysOf(section), ", ")
}
