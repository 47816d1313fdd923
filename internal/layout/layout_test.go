// Package layout_test holds the repository to its import rules, and the docs to the code.
package layout_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestImportRules(t *testing.T) {
	const ours = "^github.com/callboard/callboard/"
	for pattern, banned := range map[string]string{
		"batching":                 ours,
		"metricsreduce":            ours,
		"scheduler":                ours + "|^net$",
		"rl":                       ours + "[^b]",
		"actor/...":                "raft|nvml|grpc",
		"cluster":                  "raft|nvml",
		"internal/head/...":        ours + "internal/worker",
		"internal/worker/...":      ours + "internal/head(/|$)|raft",
		"internal/head/controller": "raft|" + ours + "internal/(link|transport|builtin)|" + ours + "rl",
	} {
		output, err := exec.Command("go", "list", "-f", `{{join .Deps "\n"}}`, "../../"+pattern).Output()
		if err != nil {
			t.Fatalf("listing %s: %v", pattern, err)
		}
		for dependency := range strings.FieldsSeq(string(output)) {
			if regexp.MustCompile(banned).MatchString(dependency) {
				t.Errorf("%s depends on %s", pattern, dependency)
			}
		}
	}
}
