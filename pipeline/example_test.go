package pipeline_test

import (
	"fmt"

	"github.com/callboard/callboard/pipeline"
)

func ExampleParse() {
	src := pipeline.Source{
		Path: "/home/me/score.yaml", Name: "score.yaml", CurrentDir: "/home/me",
		Text: []byte(`version: 1
data: {path: answers.jsonl}
models:
  reward: {actor: "python:reward.py:score"}
flow:
  - {call: reward.score}
`),
		Sets: []string{"models.reward.replicas=7"},
	}
	file, err := pipeline.Parse(src)
	if err != nil {
		fmt.Println(err)
		return
	}
	reward := file.Model("reward")
	fmt.Println(file.Name, file.Data.Paths[0], reward.Actor, reward.Replicas)

	src.Sets = []string{"flow.0.route=stirde"}
	_, err = pipeline.Parse(src)
	fmt.Println(err)
	// Output:
	// score /home/me/answers.jsonl python:/home/me/reward.py:score 7
	// --set flow.0.route=stirde: unknown route "stirde"; did you mean "stride"?
}
