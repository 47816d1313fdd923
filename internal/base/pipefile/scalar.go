package pipefile

import (
	"cmp"
	"math"
	"reflect"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/callboard/callboard/internal/base/settings"
)

func (d *decoder) scalar(n *node, into reflect.Value, key string, f Field) {
	switch {
	case into.Type() == durationType:
		duration, err := time.ParseDuration(strings.ReplaceAll(n.text, " ", ""))
		if err != nil || duration <= 0 {
			d.mismatch(n, key, "a duration above zero", "give a unit, as in 30s, 10m or 2h")
			return
		}
		into.SetInt(int64(duration))
	case f.Bytes:
		d.size(n, into, key)
	case into.Kind() == reflect.Bool:
		b, err := settings.ParseBool(n.text)
		if err != nil {
			d.mismatch(n, key, "true or false", "")
		}
		into.SetBool(b)
	case into.Kind() == reflect.String:
		text, ok := d.text(n, key)
		if ok && f.hub && strings.Contains(text, "://") {
			if _, err := ParseHubPath(text); err != nil {
				d.fail(key, "%s %v", key, err)
			}
		} else if ok && (f.path || f.program && strings.Contains(text, "/")) {
			text = d.resolve(text, n.at, key)
		}
		into.SetString(text)
	case into.CanFloat():
		number, _ := n.number()
		value, err := number.Float64()
		if err != nil {
			d.mismatch(n, key, "a number", numberFix(n))
			return
		}
		into.SetFloat(value)
	default:
		d.integer(n, into, key)
	}
}

// text returns a scalar as it was typed.
func (d *decoder) text(n *node, key string) (string, bool) {
	switch {
	case !n.isScalar() || n.isBlank():
		d.mismatch(n, key, "text", `quote text that starts with a bracket or has ": " in it`)
	case strings.ContainsRune(n.text, 0):
		d.fail(key, "%s has a NUL character; remove it", key)
	default:
		return n.text, true
	}
	return "", false
}

func (d *decoder) integer(n *node, into reflect.Value, key string) {
	value, ok := n.wholeNumber()
	switch {
	case !ok:
		d.mismatch(n, key, "a whole number", numberFix(n))
	case into.CanUint() && value.IsUint64():
		into.SetUint(value.Uint64())
	case into.CanUint():
		d.fail(key, "%s must be from 0 to %d, not %s", key, uint64(math.MaxUint64), n.describe())
	case !value.IsInt64() || into.OverflowInt(value.Int64()):
		d.fail(key, "%s is out of range: %s", key, n.describe())
	default:
		into.SetInt(value.Int64())
	}
}

func numberFix(n *node) string {
	switch {
	case n.kind == textNode && decimalText.MatchString(n.text):
		return "remove the quotes"
	case strings.Contains(n.text, ","):
		return "write numbers without commas, and decimals with a point"
	}
	return ""
}

var sizeText = regexp.MustCompile(`^(0|[0-9]+(\.[0-9]+)? ?[A-Za-z]+)$`)

func (d *decoder) size(n *node, into reflect.Value, key string) {
	size, err := humanize.ParseBytes(n.text)
	switch {
	case err != nil || !sizeText.MatchString(n.text):
		d.mismatch(n, key, "a size with a unit", "write it as 512MiB or 16GiB")
	case size > maxMemoryBytes:
		d.mismatch(n, key, "at most "+formatSize(maxMemoryBytes), "")
	default:
		into.SetInt(int64(size))
	}
}

func (d *decoder) actorRef(n *node, into reflect.Value, key string) {
	if n.kind == mappingNode {
		d.mismatch(n, key, "text such as builtin:NAME", "put no space after its colons")
		return
	}
	text, ok := d.text(n, key)
	if !ok {
		return
	}
	ref, err := ParseActorRef(text)
	if err != nil {
		d.fail(key, "%v", err)
		return
	}
	if ref.hasFile() {
		ref.Path = d.resolve(ref.Path, n.at, key)
	}
	into.Set(reflect.ValueOf(ref))
}

// resolve makes a path absolute, from the folder that it was given in.
func (d *decoder) resolve(path string, at place, key string) string {
	dir := cmp.Or(at.dir, d.fileDir)
	if at.set != "" {
		dir = d.currentDir
	}
	resolved := absolute(dir, path)
	switch {
	case path == "":
		d.fail(key, "%s is empty; give a path", key)
	case strings.HasPrefix(path, "~/"):
		d.fail(key, "%s starts with ~, which only a shell expands; write the path in full", key)
	case strings.Contains(path, "://"):
		d.fail(key, "%s is a URL; give a path on storage that the workers can read", key)
	case !utf8.ValidString(resolved):
		d.fail(key, "%s lies in the folder %q, whose name is not UTF-8; rename the folder", key, dir)
	}
	return resolved
}
