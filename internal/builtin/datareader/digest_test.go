package datareader

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
)

func TestAReaderRefusesDataThatHasChanged(t *testing.T) {
	// Swapping two rows in the middle leaves the size and, in Parquet, the footer as they were.
	rows := func(texts ...string) (examples []example) {
		for _, text := range texts {
			examples = append(examples, example{Text: text})
		}
		return examples
	}
	long := strings.Repeat(lines(`"padding"`), 40_000)
	for name, versions := range map[string][2]string{
		"d.jsonl":   {long + lines("1", "2"), long + lines("2", "1")},
		"d.csv":     {"x\n1\n2\n", "x\n2\n1\n"},
		"d.parquet": {asParquet(parquet.Compression(&parquet.Uncompressed))(rows("a", "b", "c", "d")), asParquet(parquet.Compression(&parquet.Uncompressed))(rows("a", "c", "b", "d"))},
	} {
		path := write(t, name, versions[0]) + "/" + name
		config := map[string]any{"paths": []string{path}, "all_columns": true}
		digest := must(openConfig(t, config)).info.Digest
		if sum := fmt.Sprintf("%x", sha256.Sum256([]byte(versions[0]))); name != "d.parquet" && digest != sum {
			t.Errorf("%s has the digest %s, and its SHA-256 is %s", name, digest, sum)
		}
		config["digest"] = digest
		must(openConfig(t, config))
		must(0, os.WriteFile(path, []byte(versions[1]), 0o600))
		_, err := openConfig(t, config)
		requireMistake(t, err, name+" has changed", "--new-data")
	}
}

// Runs store the digest, and resume only on the same.
func TestTheDigestOfParquetValuesNeverChanges(t *testing.T) {
	file := asParquet()([]example{{Text: "a\r\n\t\b\f\x00\"\\é"}})
	digest := must(openConfig(t, map[string]any{"paths": []string{write(t, "d.parquet", file) + "/d.parquet"}, "all_columns": true})).info.Digest
	if want := "/3089560de5085515cec6fab7c0ecb9b7"; !strings.HasSuffix(digest, want) {
		t.Errorf("got %s", digest)
	}
}
