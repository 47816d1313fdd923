package dashboard

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// site is a dashboard of one run, whose id is r.
type site struct {
	t       testing.TB
	out     string
	handler http.Handler
}

func newSite(t testing.TB) *site {
	out := filepath.Join(t.TempDir(), "run")
	s := &site{t: t, out: out}
	s.forget()
	s.must(os.MkdirAll(filepath.Join(out, logsDir), 0o755))
	return s
}

// forget starts the dashboard anew. The run "other" lies beside its own.
func (s *site) forget() {
	s.handler = New(Source{Runs: func() []Run { return []Run{{ID: "r", Out: s.out}, {ID: "other", Out: s.out + "/../other"}} }})
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) append(name, text string) {
	path := filepath.Join(s.out, name)
	s.must(os.MkdirAll(filepath.Dir(path), 0o755))
	file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	s.must(err)
	_, err = file.WriteString(text)
	s.must(err)
	s.must(file.Close())
}

// replace does as a leader does after a rollback.
func (s *site) replace(name, text string) {
	s.append("new", text)
	s.must(os.Rename(filepath.Join(s.out, "new"), filepath.Join(s.out, name)))
}

func (s *site) ask(path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	s.handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func get[T any](s *site, route, query string) (value T) {
	s.t.Helper()
	response := s.ask("/api/" + route + "?run=r&" + query)
	if err := json.Unmarshal(response.Body.Bytes(), &value); err != nil {
		s.t.Fatalf("%s?%s: %d %s", route, query, response.Code, response.Body)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func TestSeriesFollowAFileThatGrowsAndIsReplaced(t *testing.T) {
	s := newSite(t)
	values := func() []float32 { return get[map[string]curve](s, "series", "key=x")["x"].Mean }
	equal(t, values(), []float32{})
	s.append(runfolder.MetricsName, `{"step":1,"x":1}`+"\n"+`{"step":2,"y":0}`+"\n"+`{"step":3,"x"`)
	equal(t, values(), []float32{1})
	s.append(runfolder.MetricsName, ":3}\n")
	equal(t, values(), []float32{1, 3})
	s.replace(runfolder.MetricsName, `{"step":1,"x":5}`+"\n"+`{"step":2,"y":0}`+"\n"+`{"step":3,"x":3}`+"\n")
	equal(t, values(), []float32{5, 3})
	// A new file may have the old one's inode, and be longer.
	s.must(os.WriteFile(filepath.Join(s.out, runfolder.MetricsName), []byte(`{"step":1,"x":6}`+"\n"+strings.Repeat(" ", 99)+"\n"), 0o644))
	equal(t, values(), []float32{6})
	s.must(os.Remove(filepath.Join(s.out, runfolder.MetricsName)))
	equal(t, values(), []float32{})
}

func TestDamagedLinesAreNamedAndCostNoOthers(t *testing.T) {
	s := newSite(t)
	s.append(runfolder.MetricsName, `{"step":1,"x":1}`+"\r\n\n[1]\n{\n"+`{"step":2,"x":"`+strings.Repeat("x", maxLineBytes)+`"}`+"\n"+`{"step":3,"x":"NaN"}`+"\n"+`{"step":4,"x":4}`+"\n")
	equal(t, get[map[string]curve](s, "series", "key=x")["x"], curve{Steps: []int32{1, 4}, Mean: []float32{1, 4}, NotFinite: []int32{3}, Last: "4"})
	o := get[overview](s, "run", "")
	equal(t, o.Problems, []string{"line 3 of metrics.jsonl is left out: it has no step from 0 to 2147483647"})
	equal(t, o.Step, 4)
}

func TestTimesAreWeightedAndRecentWhileARunIsLive(t *testing.T) {
	s := newSite(t)
	const line = `{"step":%d,"seconds":%d,"rows":8,"stages":{%q:{"seconds":1,"share":0.5}},"models":{"m":{"idle":0.25}}}` + "\n"
	s.append(runfolder.TimingsName, fmt.Sprintf(line, 1, 600, "start-up"))
	for step := range recentSteps {
		s.append(runfolder.TimingsName, fmt.Sprintf(line, step+2, 2, "m.work"))
	}
	s.append(runfolder.SummaryName, `{"state":"running"}`)
	want := timing{Steps: 100, Seconds: 200, Rows: 800, Stages: map[string]stageTotals{"m.work": {100, 100, 100}}, Idle: map[string]float64{"m": 50}}
	equal(t, *get[overview](s, "run", "").Timing, want)
	s.replace(runfolder.SummaryName, `{"state":"succeeded"}`)
	want.Steps, want.Seconds, want.Rows, want.Stages["start-up"], want.Idle["m"] = 101, 800, 808, stageTotals{1, 1, 300}, 200
	equal(t, *get[overview](s, "run", "").Timing, want)
	equal(t, get[map[string]curve](s, "series", "key=@step+seconds&to=1")["@step seconds"].Mean, []float32{300, 2})
}

func TestFrequentEventsPushOutNoFailure(t *testing.T) {
	s := newSite(t)
	s.append(runfolder.EventsName, `{"seq":1,"kind":"failure","step":7,"message":"why"}`+"\n"+strings.Repeat(`{"seq":2,"kind":"checkpoint","step":9}`+"\n"+`{"seq":3,"kind":"warning"}`+"\n", 2*keptEvents))
	o := get[overview](s, "run", "")
	equal(t, o.Counts, map[string]int{"failure": 1, "checkpoint": 2 * keptEvents, "warning": 2 * keptEvents})
	equal(t, []int64{o.Notable[0].Step, o.FailedAt[0], o.Checkpoint.Step}, []int64{7, 7, 9})
	events := get[struct{ Events []event }](s, "events", "").Events
	equal(t, fmt.Sprint(len(events), " ", events[0].Message), fmt.Sprint(2*keptEvents+1, " why"))
}

func TestARunThatNoLeaderHoldsIsInterrupted(t *testing.T) {
	s := newSite(t)
	s.append(runfolder.SummaryName, `{"state":"running"}`)
	s.append(runfolder.MetricsName, `{"step":1}`+"\n")
	s.append(filepath.Join(".callboard", files.LockName), "")
	lock, err := files.ShareLock(filepath.Join(s.out, ".callboard"))
	s.must(err)
	age := func(name string) {
		s.must(os.Chtimes(filepath.Join(s.out, name), time.Time{}, time.Now().Add(-time.Hour)))
	}
	state := func() string { return get[overview](s, "run", "").State }
	age(runfolder.MetricsName)
	age(filepath.Join(".callboard", files.LockName))
	equal(t, state(), "running")
	s.must(lock.Close())
	equal(t, state(), "interrupted")
	// On some shared storage, only this shows that another machine has it.
	s.append(filepath.Join(".callboard", files.LockName), " ")
	equal(t, state(), "running")
}

func TestNoSecretIsServed(t *testing.T) {
	s := newSite(t)
	s.append("../token.log", `{"step":1,"SECRET":1}`+"\n")
	const config = `steps: 3
setup: [{shell: login SECRET}]
models:
  m:
    actor: builtin:openai
    env: {KEY: SECRET, name: SECRET, PIN: 1234}
    config: {api_key: SECRET, path: "https://me:SECRET@host.invalid", lr: 1e-06, max_tokens: 9}
`
	s.append(runfolder.ConfigName, config)
	s.append("../other/"+runfolder.ConfigName, strings.NewReplacer("1234", "4321", "api_key: SECRET", "api_key: SECRET2", "1e-06", "2e-06").Replace(config))
	s.append(runfolder.PlanName, `{"models":[{"name":"m","env":{"KEY":"SECRET"},"config":{"key":"SECRET"}}],"stages":[{"name":"m.a","args":{"key":"SECRET"}}]}`)
	s.append(runfolder.EventsName, `{"kind":"failure","message":"cannot reach https://me:SECRET@host.invalid/?key=SECRET"}`+"\n")
	s.append("logs/m.0.0.log", "connecting to postgres://me:SECRET@host.invalid\n")
	for _, name := range []string{"logs/link.log", runfolder.TraceName, runfolder.MetricsName, runfolder.SamplesName} {
		s.must(os.Symlink(filepath.Join(s.out, "../token.log"), filepath.Join(s.out, name)))
	}
	s.must(syscall.Mkfifo(filepath.Join(s.out, "logs/pipe.log"), 0o644))
	for path, status := range map[string]int{
		"/api/run?run=r": 200, "/api/runs": 200, "/api/differences?run=r&run=other": 200, "/api/logs?run=r": 200, "/api/events?run=r": 200, "/api/log?run=r&name=m.0.0": 200,
		"/api/log?run=r&name=../../token": 400, "/api/log?run=r&name=link": 500, "/api/log?run=r&name=pipe": 500, "/api/log?run=r&name=absent": 404,
		"/api/trace.json?run=r": 500, "/api/samples?run=r": 500, "/api/series?run=r&from=-1": 400,
		"/api/run?run=..": 404, "/api/run?run=" + s.out: 404, "/config.yaml": 404, "/..%2fdashboard.go": 404,
	} {
		if got := s.ask(path); got.Code != status || strings.Contains(got.Body.String(), "SECRET") {
			t.Errorf("%s: %d %s", path, got.Code, got.Body)
		}
	}
	var shown []string
	for _, d := range get[struct{ Differences []difference }](s, "differences", "run=other").Differences {
		shown = append(shown, d.Key+" "+*d.Values[0]+" "+*d.Values[1])
	}
	equal(t, shown, []string{"models.m.config.api_key (hidden A) (hidden B)", "models.m.config.lr 1e-06 2e-06", "models.m.env (hidden A) (hidden B)"})

	s.must(os.RemoveAll(filepath.Join(s.out, logsDir)))
	s.must(os.Symlink(filepath.Dir(s.out), filepath.Join(s.out, logsDir)))
	equal(t, s.ask("/api/logs?run=r").Code, 500)
}

func TestFoldersAreFound(t *testing.T) {
	s := newSite(t)
	for _, dir := range []string{"a", "sweep/b", "a/checkpoints/inside", "1/2/3/too deep"} {
		s.append(filepath.Join(dir, runfolder.MetricsName), "")
	}
	ids := func(dirs ...string) (ids []string) {
		runs, err := Folders(dirs)
		s.must(err)
		for _, run := range runs() {
			ids = append(ids, run.ID)
		}
		return ids
	}
	t.Chdir(s.out)
	equal(t, ids("."), []string{"a", "sweep/b"})
	equal(t, ids("sweep/b/"), []string{"b"})
	equal(t, ids("sweep", "a", "./a"), []string{"sweep/b", "a"})
}

// With no build step, nothing else would notice a file that is renamed or is on the internet.
func TestEveryFileThatAPageNamesIsServed(t *testing.T) {
	s := newSite(t)
	names := []string{""}
	for i := 0; i < len(names); i++ {
		response := s.ask("/" + names[i])
		if response.Code != http.StatusOK {
			t.Fatalf("%s: %d", names[i], response.Code)
		}
		for _, found := range regexp.MustCompile(`(?:src=|href=|from )"(?:\./)?([^"#]+)"`).FindAllStringSubmatch(response.Body.String(), -1) {
			if !slices.Contains(names, found[1]) {
				names = append(names, found[1])
			}
		}
	}
	own, err := static.ReadDir("static")
	s.must(err)
	equal(t, len(names), len(own)+2) // uPlot has two
}
