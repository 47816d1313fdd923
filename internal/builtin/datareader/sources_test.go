package datareader

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
)

func TestTheSourceIsDeliveredAndCountedThoughNoStageWantsIt(t *testing.T) {
	type record struct {
		Source string `parquet:"data_source"`
		Other  int    `parquet:"other"`
	}
	for distinct, want := range map[int]int{3: 3, maxSources: maxSources, maxSources + 1: 0} {
		var records []record
		for i := range 300 {
			records = append(records, record{Source: fmt.Sprint("s", i%distinct)})
		}
		var file bytes.Buffer
		if err := parquet.Write(&file, records); err != nil {
			t.Fatal(err)
		}
		r := must(openConfig(t, map[string]any{"paths": []string{write(t, "d.parquet", file.String()) + "/d.parquet"}, "source": "data_source"}))
		if got := read(t, r, 2); r.info.Sources != want || !strings.Contains(got, `"s2"`) || strings.Contains(got, "other") {
			t.Errorf("of %d sources it counts %d, and reads %s", distinct, r.info.Sources, got)
		}
	}
}
