// Package pipelineschema holds the JSON Schema of a pipeline file, for editors.
// It catches mistakes in one key at a time; package pipeline has the last word.
package pipelineschema

//go:generate go run ./generator pipeline.schema.json

import _ "embed" // for the schema

// FileName is the name that the schema has beside a pipeline file.
const FileName = "pipeline.schema.json"

// JSON is the schema.
//
//go:embed pipeline.schema.json
var JSON []byte
