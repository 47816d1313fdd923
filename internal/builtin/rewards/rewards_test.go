package rewards

import (
	"context"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/wire"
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

func TestFinalNumber(t *testing.T) {
	check(t, new(FinalNumber).Score, []rewardCase{
		{"so\n#### 18", "18", 1}, {"A: 18", "9 * 2\n#### 18", 1}, {`\boxed{18}`, "A: 18", 1}, {"####18.", ` 18 `, 1},
		{"#### 1,234,567", "1234567", 1}, {"#### 1,00,000", "100,000", 1}, {`\boxed{1{,}000}`, "1000", 1},
		{"A: $1,000.00", "1000", 1}, {`\boxed{\$5}`, "$5", 1}, {"A: -$5", "-5", 1}, {"A: $-5", "-5.0", 1},
		{"A: \u22125", "-5", 1}, {"A: \u20135", "-5", 1}, {"A: +5", "5", 1}, {"A: .5", "0.50", 1}, {"A: 010", "10", 1}, {"A: 1e3", "1000", 1},
		{"**A:** **42**", "42", 1}, {"####\n42\r\n", "42", 1}, {"A: 18 eggs, or 3 boxes", "18", 1}, {"A: 25%", "25", 1},
		{"A: 3/4", "0.75", 1}, {"A: 010/20", "0.5", 1}, {`\boxed{-\dfrac{1}{2}}`, "-0.5", 1},
		{"A: 1\nA: 2", "2", 1}, {`#### 1 \boxed{2}`, "2", 1}, {`\boxed{1} #### 2`, "2", 1}, {"A: 7\nDATA: 9", "7", 1},

		{"A: 1\nA: 2", "1", 0}, {"18", "18", 0}, {"", "18", 0}, {"A: 18\nA:", "18", 0}, {"A: 5", "-5", 0},
		{"A: 180", "18", 0}, {"A: 18.5", "18", 0}, {"A: 3/4", "3", 0}, {"A: 3/0", "3", 0}, {"A: 3+4", "3", 0},
		{`\boxed{2^8}`, "2", 0}, {`\boxed{2\pi}`, "2", 0}, {`\boxed{\sqrt{2}}`, "2", 0}, {"A: 1 1/2", "1", 0},
		{"A: 1,5", "15", 0}, {"A: 1,5", "1", 0}, {"A: 1,0000", "1000", 0}, {"A: 10:30", "10", 0}, {"A: NaN", "0", 0},
		{"A: 9007199254740993", "9007199254740992", 0}, {"A: 1e999999999", "1", 0},
		{"A: 1" + strings.Repeat("0", 1<<20), "1", 0},
	})
}

func TestAnAnswerWithoutANumberIsBadData(t *testing.T) {
	_, err := new(FinalNumber).Score(t.Context(), In{Response: []string{"A: 1"}, Answer: []string{"Paris"}})
	if wire.AsFailure(err, wire.User).GetCode() != wire.Invalid || !strings.Contains(err.Error(), `"Paris"`) {
		t.Errorf("got %v, want an invalid answer", err)
	}
}

func FuzzFinalNumber(f *testing.F) {
	for _, seed := range []string{"A: $1,000.5", `\boxed{-\frac{1}{2}}`, "#### 1e-3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rest, _ := afterLastMarker(text)
		if value := leadingNumber(rest); value != nil && len(value.String()) < maxNumberBytes {
			if again := leadingNumber(value.String()); again == nil || again.Cmp(value) != 0 {
				t.Errorf("%q is %v, which reads back as %v", text, value, again)
			}
		}
	})
}
