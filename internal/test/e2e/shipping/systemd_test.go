//go:build slow

package shipping_test

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestSlowTheSystemdUnitsAreValidAndTheirCommandsWork(t *testing.T) {
	t.Parallel()
	e := installed(t)
	read := func(name string) string {
		text, err := os.ReadFile(deployed("systemd", name))
		Must(t, err)
		return strings.NewReplacer("/usr/local/bin", e.Path("bin"), "head1:7401,head2:7401,head3:7401", "127.74.255.1:7401", " :74", " 127.74.255.1:74").Replace(string(text))
	}
	e.Write("credentials/token", e.Token+"\n")
	e.Vars = append(e.Vars, "CALLBOARD_TOKEN=", "CREDENTIALS_DIRECTORY="+e.Path("credentials"))
	e.Vars = append(e.Vars, regexp.MustCompile(`(?m)^\w+=.*`).FindAllString(read("callboard.env"), -1)...)

	var services []*Process
	for _, name := range []string{"callboard-worker.service", "callboard-head.service"} {
		unit := read(name)
		// An unknown key is only a warning to it.
		if complaints := sh(e, `systemd-analyze verify --recursive-errors=no "$1" 2>&1`, e.Write(name, unit)); strings.Contains(complaints, name) {
			t.Error(complaints)
		}
		// The shell splits $NAME into words, as systemd does.
		command := regexp.MustCompile(`ExecStart=(.*)`).FindStringSubmatch(unit)[1]
		services = append(services, e.Start("env", "STATE_DIRECTORY="+e.Path("state", name), "sh", "-uc", "exec "+command))
	}
	sh(e, "callboard-head status --token-file credentials/token --wait 1m --min-workers 1")
	for _, service := range services {
		service.Signal(syscall.SIGTERM)
		service.Expect(0)
	}
}
