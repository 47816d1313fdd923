package datareader

import (
	"fmt"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

func TestUntidyTablesReadLikeACleanOne(t *testing.T) {
	const clean = `x string: "007" "say \"a,b\"\nnow" y f64: 1.5 2.0`
	const second = "\"say \"\"a,b\"\"\nnow\""
	for name, file := range map[string]string{
		"clean":           "x,y\n007,1.5\n" + second + ",2\n",
		"old Mac":         strings.ReplaceAll("x,y\n007,1.5\n"+second+",2", "\n", "\r"),
		"blank rows":      "\n\nx,y,,\n007,1.5,,\n  \n,,,\n" + second + ",2,,\n,,,\n",
		"decimal commas":  "x;y\n007;1,5\n" + second + ";2\n",
		"sep line":        "\ufeffsep=|\r\nx|y\r\n007|1.5\r\n" + second + "|2\r\n",
		"padded":          "x, y\n007, 1.5\n" + second + ", \"2\"\n",
		"untidy names":    "X ,y \n007,1.5\n" + second + ",2\n",
		"two files, cat":  "x,y\n007,1.5\n\ufeffx,y\n" + second + ",2\n",
		"Excel's Unicode": utf16LE("x\ty\r\n007\t1.5\r\n" + second + "\t2\r\n"),
	} {
		if r, err := openAs(t, "d.csv", file, true, want(batching.String, "")); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := read(t, r, 0, 1); got != clean || r.info.Records != 2 {
			t.Errorf("%s: got %d records, %s", name, r.info.Records, got)
		}
	}
}

func TestTypesOfCells(t *testing.T) {
	open, text, number := want("", ""), want(batching.String, ""), want(batching.Dense, batching.F32)
	for _, c := range []struct {
		column        spec.Column
		first, second string
		want          string
	}{
		{open, "12", "007", `string: "12" "007"`},
		{open, "12", "", `json: 12 null`},
		{open, "a", "", `string: "a" ""`},
		{open, "", "", `string: "" ""`},
		{open, "TRUE", "false", `bool: true false`},
		{open, "True", "1", `string: "True" "1"`},
		{open, "nan", "1", `f64: "NaN" 1.0`},
		{open, "1,250", "2", `string: "1,250" "2"`},
		{open, "1,250", "2,5", `f64: 1.25 2.5`},
		{open, "123456789012345678901234", "1", `string: "123456789012345678901234" "1"`},
		{open, "[1, 2]", "[]", `ragged i64: [1,2] []`},
		{open, "[1, 2]", "(1, 2]", `string: "[1, 2]" "(1, 2]"`},
		{open, `{"a": 1}`, `{'a': [None, True, "it's", '\'\xe9\n']}`, `json: {"a":1} {"a":[null,true,"it's","'é\n"]}`},
		{text, " 1.50 ", "[1,  2]", `string: " 1.50 " "[1,  2]"`},
		{text, `5" disk`, `[{'role': 'user', 'content': 'hi'}]`, `string: "5\" disk" "hi"`},
		{want(batching.JSON, ""), "12", "a", `json: "12" "a"`},
		{number, "007", " +0,5", `f32: 7.0 0.5`},
		{number, "1.00E+03", "-inf", `f32: 1000.0 "-Inf"`},
	} {
		if r, err := openAs(t, "d.csv", "x;y\n"+c.first+";0\n"+c.second+";0\n", false, c.column); err != nil {
			t.Errorf("%q and %q: %v", c.first, c.second, err)
		} else if got := read(t, r, 0, 1); got != "x "+c.want {
			t.Errorf("%q and %q: got %s, want x %s", c.first, c.second, got, c.want)
		}
	}
}

func TestTSVNeedNotBeQuoted(t *testing.T) {
	r, err := openAs(t, "d.tsv", "\tx\n0\t\"Hi,\" she said\n", true)
	if err != nil {
		t.Fatal(err)
	}
	if got := read(t, r, 0); got != `column_1 i64: 0 x string: "\"Hi,\" she said"` {
		t.Errorf("got %s", got)
	}
}

func TestQuotesAsPeopleTypeThem(t *testing.T) {
	for file, want := range map[string]string{
		"y,x\n5\" disk,\"a,\nb\"\n": `"a,\nb"`,
		"y,x\n\"1\" ,\"a\" \n":      `"a"`,
		"y, x\n1,\" a\"\n":          `" a"`,
		"y, x\n1,  a\n":             `" a"`,
		"y, x\n1, 5\" disk\n":       `"5\" disk"`,
		"y\t x\n1\t \"a\" b\n":      `"\"a\" b"`,
		"y\tx\n\"open\ta \"b\" c\n": `"a \"b\" c"`,
	} {
		if r, err := openAs(t, "d.csv", file, false, spec.Column{Name: "x", Type: batching.Type{Kind: batching.String}}); err != nil {
			t.Errorf("%q: %v", file, err)
		} else if got := read(t, r, 0); got != "x string: "+want {
			t.Errorf("%q: got %s", file, got)
		}
	}
}

func TestMistakesInTables(t *testing.T) {
	text, number := want(batching.String, ""), want(batching.Dense, batching.F32)
	for _, c := range []struct {
		column     spec.Column
		file, want string
	}{
		{text, "x,y\n", " has no records"},
		{text, "x,y\n\"a\nb\",1\nc,d,2\n", ":4: the row has 3 cells, but line 1 names 2 columns"},
		{text, "x,y\na\n", ":2: the row has 1 cell"},
		{text, "Report,\n\nx,y\n", "remove any title above the column names"},
		{text, "x,y\n\"a,1\nb,2\n", ":2: a quote opens here and is never closed"},
		{text, "x,y\n\"a,1\n\"b\",2\n", ":2: a cell starts with a quote"},
		{text, "x,y,x\n1,2,3\n", `:1: columns 1 and 3 are both named "x"`},
		{text, "a;b,c\n1;2,3\n", "set data.separator"},
		{text, "x\na\ncaf\xe9\n", `:3: the byte 0xE9 is not UTF-8 text; save the file as UTF-8`},
		{text, "x,y,z\n,-,(kg)\n", ":2: the row looks like units"},
		{text, "x,y\na,1\nTotal,1\n", ":3: the last row looks like a spreadsheet's totals"},
		{text, "x\n\"[{'role': 'a'}\n {'role': 'b'}]\"\n", "NumPy printed"},
		{text, "x" + strings.Repeat(",y", 30_000), "limit of 10000 columns"},
		{text, utf16LE("x\na\n")[2:], "UTF-16 without a byte order mark; save it as UTF-8"},
		{text, "x\n" + strings.Repeat(`a",`, 20_000), ":2: too many cells have a stray quote"},
		{text, "PK\x03\x04", "save the sheet as CSV UTF-8"},
		{number, "x,y\n1,0\n\"1,250\",0\n", `:3: the comma in "x" could mark decimals or thousands`},
		{number, "x;y\n1,5;0\n1.250;0\n", `:3: "x" has a point here, but a decimal comma on line 2`},
		{number, "x;y\n1.250,5;0\n", "no unit or thousands mark"},
		{number, "x,y\n,0\n", `:2: "x" is "", but a stage reads it as f32; give it a value`},
		{number, "x,y\n#DIV/0!,0\n", `:2: "x" is "#DIV/0!"`},
	} {
		_, err := openAs(t, "d.csv", c.file, true, c.column)
		requireMistake(t, err, "d.csv", c.want)
	}
}

func TestAWideTableMayPadItsQuotedCells(t *testing.T) {
	names, cells := "x", `"first"`
	for i := range 9000 {
		names, cells = fmt.Sprint(names, ", c", i), cells+`, "a, ""b"""`
	}
	r, err := openAs(t, "d.csv", names+"\n"+cells+"\n", false, texts("c8999")...)
	if err != nil {
		t.Fatal(err)
	}
	if got := read(t, r, 0); !strings.Contains(got, `"a, \"b\""`) {
		t.Errorf("the last cell was read as %s", got)
	}
}
