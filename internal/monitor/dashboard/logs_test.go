package dashboard

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/callboard/callboard/internal/run/logfile"
)

func TestALogsPartsAddUpToItInBothDirections(t *testing.T) {
	s := newSite(t)
	sizes := rapid.OneOf(rapid.IntRange(0, 3), rapid.IntRange(logBlockBytes-3, logBlockBytes+1), rapid.IntRange(0, 3*logBlockBytes))
	rapid.Check(t, func(r *rapid.T) {
		var lines []string
		for i, size := range rapid.SliceOfN(sizes, 0, 5).Draw(r, "sizes") {
			lines = append(lines, strings.Repeat(string(rune('a'+i)), size))
		}
		whole := strings.Join(lines, "\n")
		s.replace("logs/m.0.0.log", whole)
		read := func(at *int64) (part logPart, text string) {
			query := "name=m.0.0"
			if at != nil {
				query += fmt.Sprint("&at=", *at)
			}
			part = get[logPart](s, "log", query)
			for _, line := range part.Lines {
				if text += line.Text; !strings.HasPrefix(whole[line.At:], line.Text) {
					r.Fatalf("the line at %d is not there", line.At)
				}
			}
			return part, text
		}
		part, backward := read(nil)
		for part.Earlier != nil {
			next, text := read(part.Earlier)
			part, backward = next, text+backward
		}
		part, forward := read(new(int64(0)))
		for part.Later != nil {
			next, text := read(part.Later)
			part, forward = next, forward+text
		}
		if want := strings.Join(lines, ""); backward != want || forward != want {
			r.Fatalf("%d bytes read as %d backward and %d forward", len(want), len(backward), len(forward))
		}
	})
}

func TestAFilterSeesTheWholeLogAsItIsShown(t *testing.T) {
	s := newSite(t)
	s.append("logs/m.0.0.log", "\x1b[31mfirst\x1b[0m LINE\ngone line\rkept\nhttps://me:SECRET@host.invalid\n"+strings.Repeat("a line of some length, which goes on for a while\n", 5000))
	type found struct {
		Lines []logLine
		Count int
	}
	all := get[found](s, "log/matches", "name=m.0.0&q=line")
	equal(t, []int{all.Count, len(all.Lines)}, []int{5001, maxLogMatches})
	equal(t, get[found](s, "log/matches", "name=m.0.0&q=line&skip=5000").Lines, []logLine{{Text: "first LINE"}})
	equal(t, get[found](s, "log/matches", "name=m.0.0&q=SECRET").Count, 0)
	s.append("logs/m.0.0.log", strings.Repeat("x", 2*maxMatchBytes)+"far out\n")
	equal(t, get[found](s, "log/matches", "name=m.0.0&q=far").Lines[0].Text, "…"+strings.Repeat("x", 80)+"far out")
}

func TestAFailureIsFoundInItsOwnProcess(t *testing.T) {
	s, began := newSite(t), time.Date(2026, 5, 1, 12, 0, 0, 0, time.UTC)
	writer, err := logfile.Append(filepath.Join(s.out, "logs/m.0.0.log"))
	s.must(err)
	defer writer.Close()
	for process := range 3 {
		_, err = fmt.Fprint(writer, "Error in ", process, "\n", strings.Repeat("a line\n", 30_000), "last words of ", process)
		s.must(err)
		s.must(writer.MarkRestart(began.Add(time.Duration(process) * time.Minute)))
	}
	part := get[logPart](s, "log", "name=m.0.0&time="+began.Add(59*time.Second).Format(time.RFC3339))
	at := slices.IndexFunc(part.Lines, func(line logLine) bool { return line.At == *part.At })
	equal(t, []any{part.Lines[at-1].Text, part.Lines[at].Restart}, []any{"last words of 1", began.Add(time.Minute)})
	part = get[logPart](s, "log", "name=m.0.0&near=Error&time="+began.Add(200*time.Millisecond).Format(time.RFC3339Nano))
	equal(t, slices.Contains(part.Lines, logLine{At: *part.At, Text: "Error in 1"}), true)
}
