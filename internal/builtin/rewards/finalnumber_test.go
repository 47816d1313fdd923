package rewards

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/base/wire"
)

func scoreOne(t *testing.T, response, answer string) float32 {
	t.Helper()
	out, err := new(FinalNumber).Score(t.Context(), Solutions{Response: []string{response}, Answer: []string{answer}})
	if err != nil {
		t.Fatal(err)
	}
	return out.Reward[0]
}

func TestSpellingsOfAFinalNumber(t *testing.T) {
	table, err := os.ReadFile("testdata/spellings.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.SplitSeq(string(table), "\n") {
		cells := strings.Split(strings.ReplaceAll(line, "⏎", "\n"), " | ")
		if line == "" || strings.HasPrefix(line, "//") {
			continue
		}
		for _, response := range cells[2:] {
			if got := scoreOne(t, response, cells[1]); fmt.Sprint(got) != cells[0] {
				t.Errorf("%q against %q scores %v", response, cells[1], got)
			}
		}
	}
}

func TestEndlessResponsesScoreNothing(t *testing.T) {
	for _, repeated := range []string{"0", `\boxed{`, "#### ", "\nA:", "####\n", " or 1", `\boxed{2}`} {
		if scoreOne(t, "A: 1"+strings.Repeat(repeated, 1<<12)+"0", "1") != 0 {
			t.Errorf("a run of %q is rewarded", repeated)
		}
	}
}

func TestAnAnswerIsReadWholeOrRefused(t *testing.T) {
	for _, answer := range []string{" 18\r\n", "9 * 2\n#### 18", "A: 18", `So $x = \boxed{18}$, as 9 * 2 shows.`, "$18", "18 eggs", `18^\circ`, `\text{18}`, "x = 18", "18.0", `\frac{36}{2}`} {
		if scoreOne(t, "#### 18", answer) != 1 {
			t.Errorf("%q is not read as 18", answer)
		}
	}
	for want, answers := range map[string][]string{
		"empty": {"", " \n"},
		"comma": {"2,5", "0,125", "1.250,50", "(1,2)", "(100,200)", "1234,567"},
		"callboard.rewards:math_verify": {
			"Paris", "NaN", "3, 5", "3\n5", `2\sqrt{3}`, "2x", "2m", "5i", "3 + 4", "2^8", `2\pi`, "6!", "3 or 5", "3-5", "3:4", "x > 3", "0.33...", "101_2", "[3, 5)", "3/0",
			"5 March", "4th of July", "5 km in 3 hours", "18. She sold 9.", "#### 3, 5", `\boxed{2\sqrt{3}}`, `\boxed{3} and \boxed{5}`, `(a) \boxed{3}. For part (b) we get \boxed{5}.`,
		},
	} {
		for _, answer := range answers {
			_, err := new(FinalNumber).Score(t.Context(), Solutions{Response: []string{"A: 1"}, Answer: []string{answer}})
			if wire.AsFailure(err, wire.User).GetCode() != wire.Invalid || !strings.Contains(err.Error(), want) || CheckAnswer(answer) == nil {
				t.Errorf("%q: got %v, want a mistake with %q", answer, err, want)
			}
		}
	}
}

func FuzzFinalNumber(f *testing.F) {
	for _, seed := range []string{"A: $1,000.5 km", `\boxed{-1\frac{1}{2}} or \boxed{x=2}`, "#### Answer:\n1e-3 million ####"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_ = CheckAnswer(text) // it must not panic
		if q := readResponse(text); q != nil && len(q.value.String()) < maxFinalBytes {
			if again, _ := readAnswer(q.value.String()); !q.answers(again) {
				t.Errorf("%q is %v, which reads back as %v", text, q.value, again)
			}
		}
	})
}
