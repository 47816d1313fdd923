package wire

import (
	"fmt"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/callboard/callboard/python"
)

func TestTheReleaseFollowsFromWhatGoRecords(t *testing.T) {
	ours := func(version string) *debug.BuildInfo {
		return &debug.BuildInfo{Main: debug.Module{Path: module, Version: version}}
	}
	users := func(dependency debug.Module) *debug.BuildInfo {
		return &debug.BuildInfo{Main: debug.Module{Path: "example.com/judge", Version: "v9.9.9"}, Deps: []*debug.Module{&dependency}}
	}
	for info, want := range map[*debug.BuildInfo]string{
		ours("v1.2.3"):       "1.2.3",
		ours("v1.2.3+dirty"): "1.2.3+dirty",
		ours("v0.0.0-20260102030405-1a2b3c4d5e6f"):         number + "+g1a2b3c4d5e6f",
		ours("v1.2.4-0.20260102030405-1a2b3c4d5e6f+dirty"): number + "+g1a2b3c4d5e6f.dirty",
		ours("(devel)"): number + "+unknown",
		nil:             number + "+unknown",
		users(debug.Module{Path: module, Version: "v1.2.3"}):                                             "1.2.3",
		users(debug.Module{Path: module, Version: "v1.2.3", Replace: &debug.Module{Version: "(devel)"}}): number + "+unknown",
	} {
		if got := releaseOf(moduleVersion(info)); got != want {
			t.Errorf("got %s, not %s, for %v", got, want, info)
		}
	}
}

func TestThePythonSDKHasTheSameNumbers(t *testing.T) {
	source, err := python.Source.ReadFile("callboard/_version.py")
	if want := fmt.Sprintf("RELEASE = %q\nPROTOCOL = %d\n", number, Protocol); err != nil || !strings.Contains(string(source), want) {
		t.Errorf("python/callboard/_version.py should have:\n%s%v", want, err)
	}
}
