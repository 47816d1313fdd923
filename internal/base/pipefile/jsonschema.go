package pipefile

//go:generate go run ../../tools/schemagen pipeline.schema.json ../../../configs/pipeline.schema.json

import _ "embed" // for the schema

// SchemaFile is the name that the schema has beside a pipeline file.
const SchemaFile = "pipeline.schema.json"

// Schema is the JSON Schema of a pipeline file, for editors. It catches mistakes in one key at a time; [Parse] has the last word.
//
//go:embed pipeline.schema.json
var Schema []byte
