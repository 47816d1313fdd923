package datareader

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/actor/spec"
)

func TestPromptsThatAModelWouldNotSeeAreRefusedWithTheirLine(t *testing.T) {
	const (
		fine  = `{"prompt": [{"role": "user", "content": "Hi"}], "images": [], "tools": null}` + "\n"
		image = `{"prompt": [{"role": "user", "content": [{"type": "image"}]}]}`
	)
	for _, c := range []struct {
		name, text, holds string
		mapping           map[string]string
		want              string
	}{
		{"d.jsonl", fine + image, "messages", nil, `:2: "prompt" has a part of the type "image"`},
		{"d.jsonl", fine + image, "messages-with-media", nil, ""},
		{"d.jsonl", fine + `{"prompt": null}`, "messages", nil, `:2: "prompt" must be text`},
		{"d.jsonl", fine + `{"prompt": "Hi", "tools": ["f"]}`, "messages", nil, `:2: "tools" must be a list of functions`},
		{"d.jsonl", fine + `{"prompt": "Hi", "images": ["a.png"]}`, "messages", nil, "`columns: {unseen_images: images}`"},
		{"d.jsonl", fine + `{"prompt": "Hi", "images": ["a.png"]}`, "messages", map[string]string{"unseen_images": "images"}, ""},
		{"d.csv", "prompt,image\n\"[1, 2]\",\n" + `"[{'role': 'user'}]",`, "messages", nil, `:3: "prompt" must be text`},
	} {
		columns := []spec.Column{{Name: "prompt", Holds: c.holds}, {Name: "tools", Holds: "tools", Optional: true}}
		config := map[string]any{"paths": []string{filepath.Join(write(t, c.name, c.text), c.name)}, "columns": columns, "mapping": c.mapping}
		_, err := openIn(actortest.Context(t.Context(), actortest.Options{}), t, config)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s:\n got %v\nwant %q", c.text, err, c.want)
		}
	}
}
