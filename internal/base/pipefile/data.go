package pipefile

// Files says where records are, and how to read them.
type Files struct {
	// Paths names files or globs. Records are numbered across the files in order.
	Paths []string `yaml:"path,required,path"`
	// Format and Separator need only be given where the files do not tell.
	Format    string `yaml:"format"`
	Separator string `yaml:"separator"`
	// Columns maps a column's name to its path in a record, such as reward_model.ground_truth.
	Columns map[string]string `yaml:"columns"`
}

// Data says which prompts a step draws.
type Data struct {
	Files `yaml:",inline"`
	// PromptsPerStep is how many records a step draws.
	PromptsPerStep int `yaml:"prompts_per_step"`
	// SamplesPerPrompt is how many rows each record gives. They form its group.
	SamplesPerPrompt int `yaml:"samples_per_prompt"`
	// Epochs ends the run after so many passes, or at its last step if that is sooner.
	Epochs int `yaml:"epochs,omitempty"`
	// Shuffle gives each epoch a new order. It is on by default when a model trains and rows are not saved.
	Shuffle bool `yaml:"shuffle"`
}
