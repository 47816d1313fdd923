package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/run/samples"
)

// picksOf returns the notes of the rows that are picked from groups of a size.
func picksOf(t *testing.T, size, random int, rewards []float64, lengths []int32) map[int]pick {
	t.Helper()
	rows := batching.Rows{}
	for row := range rewards {
		rows.IDs, rows.Groups = append(rows.IDs, batching.RowID(row+1)), append(rows.Groups, batching.GroupID(row/size+1))
	}
	batch, err := batching.NewWithRows(rows, map[string]batching.Column{"reward": batching.FromScalars(rewards), "length": batching.FromScalars(lengths)})
	if err != nil {
		t.Fatal(err)
	}
	picks, err := new(Report).Pick(t.Context(), batch, PickArgs{Random: random})
	if err != nil {
		t.Fatal(err)
	}
	notes, err := batching.AsJSON[pick](picks.Pick)
	if err != nil {
		t.Fatal(err)
	}
	found := map[int]pick{}
	for row, picked := range picks.Picked {
		if picked {
			found[row] = notes[row]
		}
	}
	return found
}

func TestWholeGroupsArePickedForTheirExtremes(t *testing.T) {
	rewards, lengths := make([]float64, 400), make([]int32, 400)
	rewards[0], rewards[41], rewards[202], lengths[399] = math.NaN(), 3, -1, 9
	picked, random := picksOf(t, 4, 2, rewards, lengths), 0
	for row, want := range map[int]string{41: samples.Highest, 202: samples.Lowest, 399: samples.Longest} {
		if !slices.Contains(picked[row].Why, want) {
			t.Errorf("row %d is picked for %q, not the %s", row, picked[row].Why, want)
		}
	}
	for row, p := range picked {
		if slices.Contains(p.Why, samples.Random) {
			random++
		}
		if mate, whole := picked[row/4*4+(row+1)%4]; !whole || mate.Group != p.Group || p.Size != 4 || p.OfRows != 400 || p.OfGroups != 100 {
			t.Errorf("row %d has %+v, and the next in its group %+v", row, p, mate)
		}
	}
	if len(picked) != 20 || random != 2 {
		t.Errorf("%d rows are picked, %d of them at random", len(picked), random)
	}
}

func TestHugeGroupsKeepTheirExtremes(t *testing.T) {
	rewards, lengths := make([]float64, 20_000), make([]int32, 20_000)
	rewards[999], rewards[1998], lengths[2997] = 1, -1, 1
	picked := picksOf(t, 1000, 20, rewards, lengths)
	if len(picked) != maxPicked || picked[999].Size != 1000 || picked[1998].Why == nil || picked[2997].Why == nil {
		t.Errorf("%d rows are picked, and the extremes have %v, %v and %v", len(picked), picked[999], picked[1998], picked[2997])
	}
}

func TestAStepFitsItsLimitWithWholeGroups(t *testing.T) {
	for _, c := range []struct {
		size, textBytes, groups int
		shortened               bool
	}{{8, 100, 11, false}, {8, 30 << 10, 8, false}, {8, 1 << 20, 7, true}, {64, 30 << 10, 7, true}} {
		text := "é" + strings.Repeat("x", c.textBytes) + "the end"
		messages, _ := json.Marshal([]map[string]string{{"role": "tool", "content": text}})
		var rows []sample
		for row := range 11 * c.size {
			rows = append(rows, sample{pick{Place: row / c.size}, map[string]json.RawMessage{"messages": messages, "step": json.RawMessage(fmt.Sprint(row))}})
		}
		saved, count := fit(samples.Header{Step: 3}, rows), 0
		for line := range bytes.Lines(saved) {
			var row struct {
				Step     int
				Own      int          `json:"step (column)"`
				Note     samples.Note `json:"_sample"`
				Messages []struct{ Role, Content string }
			}
			err := json.Unmarshal(line, &row)
			if err != nil || row.Step != 3 || row.Own != count || row.Note.Shortened != c.shortened || (row.Messages[0].Content != text) != c.shortened ||
				!strings.HasPrefix(row.Messages[0].Content, "éx") || !strings.HasSuffix(row.Messages[0].Content, "xthe end") {
				t.Fatalf("%+v: %v in %.200s", c, err, line)
			}
			count++
		}
		if len(saved) > samples.MaxStepBytes || count != c.groups*c.size {
			t.Errorf("%+v: %d rows take %d bytes", c, count, len(saved))
		}
	}
}

func TestAMaskIsCountedBySequence(t *testing.T) {
	got := sequencesOf([]float64{1, 1, 0, 0, 0, 1, 0, 0, 1}, []float64{4, 6, 5, 3})
	if diff := cmp.Diff([]samples.Sequence{{2, 3, 1}, {0, 2, 1}}, got); diff != "" {
		t.Error(diff)
	}
}
