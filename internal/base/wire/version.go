package wire

import (
	"fmt"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"
)

// Protocol is the version of all messages between Callboard's processes. Two
// releases work together if and only if they have the same.
const Protocol = 1

const module = "github.com/callboard/callboard"

// number is the release that this source is, or leads up to. python/callboard/_version.py repeats it.
const number = "0.1.0"

// stamp is set by the linker, in "make dist" and "make install".
var stamp string

// Build is a release, and the protocol that it speaks.
type Build struct {
	Release  string
	Protocol uint32
}

func (b Build) String() string { return fmt.Sprintf("%s (protocol %d)", b.Release, b.Protocol) }

// ThisBuild returns the running program's build. Its release is such as 0.1.0, or 0.1.0+g1a2b3c4d5e6f between tags.
var ThisBuild = sync.OnceValue(func() Build {
	if stamp != "" {
		return Build{stamp, Protocol}
	}
	info, _ := debug.ReadBuildInfo()
	return Build{releaseOf(moduleVersion(info)), Protocol}
})

// moduleVersion returns what Go has recorded of this module, which in a user's program is a dependency.
func moduleVersion(info *debug.BuildInfo) string {
	if info == nil {
		return ""
	}
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if m.Path == module && m.Replace != nil {
			return m.Replace.Version
		} else if m.Path == module {
			return m.Version
		}
	}
	return ""
}

func releaseOf(moduleVersion string) string {
	clean, dirty := strings.CutSuffix(moduleVersion, "+dirty")
	switch pseudo := regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`).FindStringSubmatch(clean); {
	case !strings.HasPrefix(clean, "v"):
		return number + "+unknown"
	case pseudo == nil:
		return moduleVersion[1:]
	case dirty:
		return number + "+g" + pseudo[1] + ".dirty"
	default:
		return number + "+g" + pseudo[1]
	}
}
