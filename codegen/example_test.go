package codegen_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"

	"github.com/callboard/callboard/codegen"
)

func Example() {
	// The folder must be in a module that can import Callboard.
	dir, err := os.MkdirTemp(".", "_example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	options := codegen.Options{NoClient: true}
	file, err := codegen.NewActor(dir, "Judge", options)
	if err == nil {
		err = codegen.AddMethod(file, "RankPairs")
	}
	if err == nil {
		err = codegen.Generate(context.Background(), dir, options)
	}
	generated, _ := os.ReadFile(filepath.Join(dir, codegen.FileName))
	fmt.Println(regexp.MustCompile(`"(Judge|rank_pairs|score)"`).FindAllString(string(generated), -1), err)
	// Output: ["Judge" "rank_pairs" "score"] <nil>
}
