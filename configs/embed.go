// Package configs holds the recipes, which `callboard-head init` writes out.
//
// It is outside internal/ only because it must lie beside what it embeds. It is no part of the Go API.
package configs

import "embed"

// Files is the recipes, and the data and code that they name.
//
//go:embed *.yaml data/*.jsonl gpu/*.yaml hf/*.yaml hf/*.py hf/*.jinja hf/data/*.jsonl
var Files embed.FS
