package bundle_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/callboard/callboard/internal/base/bundle"
)

func TestASnapshotOfACrowdedFolderHasWhatIsNearest(t *testing.T) {
	home := t.TempDir()
	want := map[string]bool{
		"reward.py": true, ".env": true, "zoo/helper.py": true, "zoo/deep/er.py": true,
		"pipeline.yaml": false, "big.json": false, "rows.parquet": false, ".git/hook.py": false, "env/pyvenv.cfg": false, "env/lib.py": false,
		"runs/a/.callboard/x": false, "runs/a/summary.json": false, "model/model.safetensors": false, "model/config.json": false,
	}
	create := func(name string) {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(home, name), nil, 0o644))
	}
	for name := range want {
		create(name)
	}
	for i := range 400 {
		create(fmt.Sprint("samples/", i, ".json"))
	}
	check(t, os.Truncate(home+"/big.json", 2<<20))

	archive, _, err := bundle.Snapshot(t.TempDir()).Take(bundle.Contents{Folders: []string{home}, Ignored: []string{home + "/pipeline.yaml"}})
	check(t, err)
	manifest, err := bundle.ReadManifest(bytes.NewReader(archive))
	check(t, err)
	for name, pinned := range want {
		if _, got := manifest.Code[filepath.Join(home, name)]; got != pinned {
			t.Errorf("%s is pinned: %t", name, got)
		}
	}
	if len(manifest.Code) != 303 {
		t.Errorf("%d files are pinned, not 3 sources and 300 settings files", len(manifest.Code))
	}
}
