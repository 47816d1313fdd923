//go:build slow

package shipping_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

const module = "github.com/callboard/callboard"

func deployed(elements ...string) string {
	return filepath.Join(append([]string{Root(), "deploy"}, elements...)...)
}

// usePythonSDK checks the SDK that pip has put into a folder, and returns its version and where it was found.
const usePythonSDK = `
import importlib.metadata, callboard, callboard.testing

class Reward(callboard.Actor):
    @callboard.method(outputs=["reward"])
    def score(self, response: list[str], answer: list[str]) -> list[float]:
        return [float(r == a) for r, a in zip(response, answer)]

result = callboard.testing.call(callboard.testing.build(Reward), "score", {"response": ["a", "b"], "answer": ["a", "c"]})
assert result.columns["reward"] == [1, 0]
assert importlib.metadata.version("callboard") == callboard.__version__
print(callboard.__version__, callboard.__file__)
`

// pipInstall installs the SDK beside the tests' NumPy and protobuf, and tries it.
func pipInstall(e *Env, requirement string) string {
	e.T.Helper()
	found := sh(e, `"$1" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --target site "$2"; PYTHONPATH=$PWD/site "$1" -c "$3"`, Python(), requirement, usePythonSDK)
	release, path, _ := strings.Cut(found, " ")
	Contains(e.T, path, e.Path("site"))
	ours := sh(e, `cd "$1/python"; find callboard -name '*.py' -o -name py.typed | sort`, Root())
	if theirs := sh(e, `cd site; find callboard -name '*.py' -o -name py.typed | sort`); theirs != ours {
		e.T.Errorf("pip has installed\n%s\nof\n%s", theirs, ours)
	}
	return release
}

func TestSlowTheArchiveIsEnoughToTrain(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	// Without -trimpath, the build is served from the cache that the other tests have filled.
	sh(e, `make -C "$1" dist install DIST="$PWD/dist" DIST_GOFLAGS= VERSION=1.2.3 DESTDIR="$PWD/root" PREFIX=/usr/local
		cd dist; sha256sum --check *.sha256; cd ..; tar -xzf dist/*.tar.gz; rm -r dist; mv callboard-1.2.3-* unpacked`, Root())

	// PATH has the archive's programs and nothing else.
	bare := func(command ...string) Result {
		return e.Start(append([]string{"env", "-u", "CALLBOARD_TOKEN", "-u", "CALLBOARD_PYTHON", "PATH=" + e.Path("unpacked", "bin"), "HOME=" + e.Dir}, command...)...).Expect(0)
	}
	Contains(t, bare("callboard-head", "version").Stdout, "Callboard 1.2.3 ")
	Contains(t, bare("callboard-worker", "--version").Stdout, "Callboard 1.2.3 ")
	Contains(t, bare("callboard-head", "init", "demo").Stdout, "\n  callboard-head run demo/quickstart.yaml\n")
	bare("callboard-head", "run", "demo/quickstart.yaml", "--out", "run", "--set", "steps=50")
	if metrics := e.Folder("run").Metrics(); metrics[49]["reward/mean"] < 3*metrics[0]["reward/mean"] {
		t.Errorf("the reward has gone from %v to %v", metrics[0]["reward/mean"], metrics[49]["reward/mean"])
	}

	wheel := strings.TrimSpace(sh(e, `ls "$PWD"/unpacked/python/callboard-1.2.3-py3-none-manylinux_2_*.whl`))
	if release := pipInstall(e, wheel); release != "1.2.3" {
		t.Errorf("the wheel is of %s", release)
	}

	needed := []string{"LICENSE", "licenses/github.com/hashicorp/raft/LICENSE", "docs/deploy.md", "deploy/slurm/callboard.sbatch"}
	for _, copied := range regexp.MustCompile(`(?m)^COPY (\S+)`).FindAllStringSubmatch(sh(e, "cat unpacked/deploy/kubernetes/Dockerfile"), -1) {
		needed = append(needed, copied[1])
	}
	for _, name := range needed {
		if _, err := os.Stat(e.Path("unpacked", name)); err != nil {
			t.Error(err)
		}
	}

	if got := sh(e, "diff -r unpacked/bin root/usr/local/bin; diff -r unpacked/share root/usr/local/share; ls root/usr/local/bin"); got != "callboard-actorgen\ncallboard-head\ncallboard-worker\n" {
		t.Errorf("make install has installed:\n%s", got)
	}
	if left := sh(e, `make -s -C "$1" uninstall DESTDIR="$PWD/root" PREFIX=/usr/local >&2; find root -type f`, Root()); left != "" {
		t.Errorf("make uninstall has left:\n%s", left)
	}
}

// published returns an environment in which the project's URL leads to a local repository of this source, tagged v0.9.0.
func published(t *testing.T) *Env {
	e := NewFast(t)
	e.Vars = append(e.Vars, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_GLOBAL="+e.Write("gitconfig",
		"[user]\nname = test\nemail = test@example.com\n[url \"file://"+e.Path("origin.git")+"\"]\ninsteadOf = https://"+module+"\n"))
	sh(e, `git init --quiet --bare origin.git; export GIT_DIR=$PWD/origin.git GIT_WORK_TREE=$1
		git add --all; git commit --quiet --message release; git tag v0.9.0`, Root())
	return e
}

func TestSlowANewGoModuleRunsItsOwnActor(t *testing.T) {
	t.Parallel()
	e := published(t)
	// The module cache is a new one, so that the made-up tag stays out of the real one, which serves the rest.
	cache := strings.TrimSpace(sh(e, `cd "$1"; go mod download; go env GOMODCACHE`, Root()))
	head := e.Binary("./cmd/head")
	e.Vars = append(e.Vars, "GOMODCACHE="+e.Path("modules"), "GOPROXY=file://"+filepath.Join(cache, "cache", "download"),
		"GOPRIVATE="+module, "GOSUMDB=off", "GOFLAGS=-modcacherw "+os.Getenv("GOFLAGS"), "GOGC=400")
	sh(e, `mkdir mine; cd mine; go mod init example.com/mine
		go get -tool "$1/cmd/actorgen"
		go tool actorgen new -client=false judge Judge`, module)
	if goMod := sh(e, "cat mine/go.mod"); !strings.Contains(goMod, module+" v0.9.0") || strings.Contains(goMod, "replace") {
		t.Errorf("go.mod is:\n%s", goMod)
	}
	e.Write("mine/answers.jsonl", `{"response": "ab"}`+"\n"+`{"response": "abcde"}`+"\n")
	e.Write("mine/score.yaml", `{version: 1, data: {path: answers.jsonl}, models: {judge: {actor: "go:judge:Judge"}}, flow: [{call: judge.score}]}`)
	e.Start(head, "run", "mine/score.yaml", "--out", "run").Expect(0)
	if metrics := e.Folder("run").Metrics(); len(metrics) != 1 || metrics[0]["length/mean"] != 3.5 {
		t.Errorf("the metrics are %v", metrics)
	}
}
