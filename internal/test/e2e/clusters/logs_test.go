package clusters_test

import (
	"os"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/run/logfile"
	. "github.com/callboard/callboard/internal/test/harness"
)

const chatterbox = `
import os, time
import callboard

class Chatterbox(callboard.Actor):
    @callboard.method(outputs=["said"])
    def talk(self, prompt: list[str]) -> list[str]:
        os.write(1, b"first words\n")
        while not os.path.exists(os.environ["GATE"]):
            time.sleep(0.01)
        for _ in range(40):
            os.write(1, (b"x" * 1023 + b"\n") * 1024)
        os.write(2, b"last words\n")
        os.kill(os.getpid(), 9)
`

func TestAnActorsLogIsCappedAndWrittenAgain(t *testing.T) {
	e := NewFast(t)
	c := e.Cluster(1, 1)
	source := e.Write("chatterbox.py", chatterbox)
	submit, run := c.Submit("run", e.Pipeline(1, 1, `retries: {infrastructure: 1}
models: {box: {actor: "python:`+source+`:Chatterbox", env: {GATE: `+e.Path("gate")+`}}}
flow: [{call: box.talk}]
`))
	const name = "logs/box.0.0.log"
	begun := func() bool { return strings.Contains(run.Read(name), "first words") }
	Await(t, "the first words", begun)
	follower := c.StartClient("logs", "r1", "--follow", "--model", "box")
	Must(t, os.RemoveAll(run.Dir+"/logs"))
	Await(t, "the log to be back", begun)
	e.Write("gate", "")
	submit.Expect(1)

	if deaths := run.Events("failure"); len(deaths) < 2 || !strings.HasSuffix(deaths[0].Detail, "last words") || !strings.HasSuffix(deaths[1].Detail, "last words") {
		t.Errorf("the %d failures do not all end with the last words", len(deaths))
	}
	log := run.Read(name)
	if len(log) > logfile.Limit || !strings.HasPrefix(log, "first words\n") || !strings.HasSuffix(log, "last words\n") || strings.Count(log, "bytes are left out") != 1 {
		t.Errorf("the log has %d bytes, from %q to %q", len(log), log[:20], log[len(log)-20:])
	}
	for _, shown := range []string{follower.Expect(0).Stdout, c.Client(0, "logs", "r1", "--model", "box").Stdout} {
		if !strings.HasPrefix(shown, "[box.0.0] first words\n") || !strings.HasSuffix(shown, "[box.0.0] last words\n") {
			t.Errorf("the command has shown %d bytes, without both ends", len(shown))
		}
	}
}
