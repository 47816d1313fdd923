package datareader

import (
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

func TestAnswersAreCheckedAndTheirCommasSettled(t *testing.T) {
	for _, c := range []struct{ holds, file, want, mistake string }{
		{"final-number", "x;y\n2,5;0\n1,125;0\n", `x string: "2.5" "1.125"`, ""},
		{"final-number", "x;y\n-2,5 km;0\n#### 1,125;0\n", `x string: "-2.5 km" "#### 1.125"`, ""},
		{"final-number", "x;y\n2.5;0\n1,000,000;0\n", `x string: "2.5" "1,000,000"`, ""},
		{"final-number", "x,y\n2.5,0\n\"1,125\",0\n", `x string: "2.5" "1,125"`, ""},
		{"maths", "x;y\n2,5;0\n(1,2);0\n", `x string: "2.5" "(1,2)"`, ""},
		{"", "x;y\n2,5;0\n;0\n", `x string: "2,5" ""`, ""},
		{"final-number", "x;y\n7;0\n1,125;0\n", "", `d.csv:3: the comma in "x" could mark decimals or thousands`},
		{"maths", "x;y\n7;0\n1,125 €;0\n", "", "d.csv:3: the comma"},
		{"final-number", "x;y\n2,5;0\n\\boxed{1,125};0\n", "", "d.csv:3: the comma"},
		{"final-number", "x;y\n2,5;0\n1.125 €;0\n", "", `d.csv:3: "x" has a point here`},
		{"final-number", "x;y\n2,5;0\n1.125,5;0\n", "", "d.csv:3"},
		{"final-number", "x\ty\n7\t0\n2,5\t0\n", "", "may mark decimals"},
		{"final-number", "x,y\n7,0\n2\\sqrt{3},0\n", "", `d.csv:3: "x": the answer "2\\sqrt{3}" is not one number`},
		{"maths", "x,y\n7,0\n,0\n", "", `d.csv:3: "x" is empty`},
	} {
		column := want(batching.String, "")
		column.Holds = c.holds
		if r, err := openAs(t, "d.csv", c.file, false, column); c.mistake != "" {
			requireMistake(t, err, c.mistake)
		} else if err != nil {
			t.Errorf("%q: %v", c.file, err)
		} else if got := read(t, r, 0, 1); got != c.want {
			t.Errorf("%q gives %s", c.file, got)
		}
	}
}

func TestAPreferredColumnIsReadWhereTheDataHasIt(t *testing.T) {
	column := spec.Column{Name: "x", Prefers: "y", Type: batching.Type{Kind: batching.String}}
	for file, wanted := range map[string]string{`{"x": [1], "y": 2}`: `y string: "2"`, `{"x": 1}`: `x string: "1"`, `{"y": 2}`: `y string: "2"`} {
		if r, err := open(t, file, false, column); err != nil {
			t.Errorf("%s: %v", file, err)
		} else if got := read(t, r, 0); got != wanted {
			t.Errorf("%s gives %s", file, got)
		}
	}
	_, err := open(t, `{"x": 1}`+"\n"+`{"x": 1, "y": 2}`, false, column)
	requireMistake(t, err, `d.jsonl:1: "y" is missing`)
}
