package rewards

import (
	"context"
	"testing"
)

type rewardCase struct {
	response, answer string
	want             float32
}

func check(t *testing.T, score func(context.Context, In) (Out, error), cases []rewardCase) {
	t.Helper()
	for _, c := range cases {
		out, err := score(t.Context(), In{Response: []string{c.response}, Answer: []string{c.answer}})
		if err != nil || out.Reward[0] != c.want {
			t.Errorf("%.60q against %q: got %v, %v; want %v", c.response, c.answer, out.Reward, err, c.want)
		}
	}
}

func TestMatch(t *testing.T) {
	check(t, new(Match).Score, []rewardCase{
		{"1234", "1234", 1}, {"1243", "1234", 0.5}, {"1", "1234", 0.25}, {"12345678", "1234", 0.5},
		{"", "1", 0}, {"", "", 1}, {"éa", "eä", 0}, {"éa", "ea", 0.5},
	})
}
