package worker

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAModelIsKnownWithItsRevisionAndItsAdaptersBase(t *testing.T) {
	dir := t.TempDir()
	write := func(name, content string) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, base := range map[string]string{"a": "base", "b": "../../base", "c": "org/name", "d": "a", "loop": "runs/loop"} {
		write("runs/"+name+"/adapter_model.safetensors", "adapter")
		write("runs/"+name+"/adapter_config.json", `{"base_model_name_or_path": "`+base+`", "revision": null}`)
	}
	write("hub/models--org--adapter/refs/main", "c1")
	write("hub/models--org--adapter/snapshots/c1/adapter_config.json", `{"base_model_name_or_path": "org/name", "revision": "v2"}`)

	const folder, main, tag = "base/model.safetensors", "hub/models--org--name/refs/main", "hub/models--org--name/refs/v2"
	for config, follows := range map[string]string{
		`{"model": "base"}`:                       folder,
		`{"model": "runs/a"}`:                     folder,
		`{"model": "runs/b"}`:                     folder,
		`{"model": "runs/c"}`:                     main,
		`{"model": "runs/d"}`:                     folder,
		`{"model": "runs/loop"}`:                  "",
		`{"model": "org/name"}`:                   main,
		`{"model": "org/name", "revision": "v2"}`: tag,
		`{"model": "org/adapter"}`:                tag,
	} {
		identify := func() string {
			digest, commit := workspace{origin: dir}.identifyModel(baseModelName([]byte(config)), []string{"HF_HUB_CACHE=" + dir + "/hub"})
			return digest + commit
		}
		files := []string{folder, main, tag}
		for _, file := range files {
			write(file, "first")
		}
		for _, file := range files {
			before := identify()
			write(file, "second")
			if changed := identify() != before; changed != (file == follows) {
				t.Errorf("%s: after a change of %s, changed is %t", config, file, changed)
			}
		}
	}
}
