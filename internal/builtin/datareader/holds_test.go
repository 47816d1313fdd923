package datareader

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/actor/spec"
)

func TestAColumnThatHoldsTextHasNumbersAsTextAndKeepsItsNulls(t *testing.T) {
	for _, c := range [][3]string{
		{"text", lines("2.50", "7"), `"2.50" "7"`},
		{"text", lines("2.50", "null", `"a"`), `"2.50" null "a"`},
		{"messages", lines("2.50", "7"), `"2.50" "7"`},
	} {
		holds, text, want := c[0], c[1], c[2]
		ctx := actortest.Context(t.Context(), actortest.Options{})
		r, err := openIn(ctx, t, map[string]any{"paths": []string{write(t, "d.jsonl", text)}, "columns": []spec.Column{{Name: "x", Holds: holds}}})
		if err != nil {
			t.Fatal(err)
		}
		batch, _ := r.Read(ctx, []int64{0, 1, 2}[:strings.Count(text, "\n")])
		records, _ := batch.Records()
		var got []string
		for _, record := range records {
			got = append(got, string(record["x"]))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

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
		{"d.jsonl", `{"prompt": [{"from": "gpt", "value": "Hi"}]}` + "\n" + fine, "conversation", nil, `:2: "prompt" has no reply`},
		{"d.jsonl", fine + `{"prompt": null}`, "messages", nil, `:2: "prompt" must be text`},
		{"d.jsonl", fine + `{"prompt": "Hi", "tools": ["f"]}`, "messages", nil, `:2: "tools" must be a list of functions`},
		{"d.jsonl", fine + `{"prompt": "Hi", "images": ["a.png"]}`, "messages", nil, "`columns: {unseen_images: images}`"},
		{"d.jsonl", fine + `{"prompt": "Hi", "images": ["a.png"]}`, "messages", map[string]string{"unseen_images": "images"}, ""},
		{"d.csv", "prompt,image\n\"[1, 2]\",\n" + `"[{'role': 'user'}]",`, "messages", nil, `:3: "prompt" is text in some rows`},
		{"d.csv", "prompt\n" + `"[{'role': 'user'}]"`, "messages", nil, `:2: "prompt" must be text`},
		{"d.csv", "prompt\n" + `"[{'role': 'system', 'content': 'a'} {'role': 'user', 'content': 'b'}]"`, "messages", nil, "written out as text"},
		{"d.jsonl", `{"prompt": "[{\"role\": \"user\", \"content\": \"a\"}]"}`, "messages", nil, "written out as text"},
		{"d.csv", "prompt\nHi\n" + `"[{'a': 1}]"`, "messages", nil, ""},
	} {
		columns := []spec.Column{{Name: "prompt", Holds: c.holds}, {Name: "tools", Holds: "tools", Optional: true}}
		config := map[string]any{"paths": []string{filepath.Join(write(t, c.name, c.text), c.name)}, "columns": columns, "mapping": c.mapping}
		_, err := openIn(actortest.Context(t.Context(), actortest.Options{}), t, config)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s:\n got %v\nwant %q", c.text, err, c.want)
		}
	}
}
