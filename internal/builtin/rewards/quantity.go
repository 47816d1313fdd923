package rewards

import (
	"math/big"
	"regexp"
	"strings"
)

// A text is read only if all of it has a known shape: a lead-in, a number, and units.

const (
	// lead matches what may come before an answer, such as "The final answer is:".
	lead = `(?i:[\s*_:#"'“` + "`" + `\p{So}]|(?:the\s+)?(?:(?:final|correct)\s+)?(?:answer|result)(?:\s+is)?|about\b|approximately\b|\(?[A-E]\)|A:|[~≈=])*`
	// digits may be grouped in threes, or as in India.
	digits  = `(?:[1-9]\d{0,2}(?:(?:,\d{2})*(?:,\d{3})+|(?: \d{3})+)\b|\d+)`
	decimal = `(?:` + digits + `(?:\.\d+)?|\.\d+)`
	money   = `(?:(?:\p{Sc}|USD|EUR|GBP|INR|US|Rs\.?)\s*)*`
)

var (
	leadIn     = regexp.MustCompile(`^` + lead)
	onlyLeadIn = regexp.MustCompile(`^` + lead + `$`)
	// named is the left side of an equation whose right side is the answer: a name, or the arithmetic that gives it.
	named  = regexp.MustCompile(`^(?:(?:\pL[\pL\s]*|\\[a-z]+[A-Z\s]*)(?:_\s*\w+)?(?:\(\d+\))?|(?:[\d\s.,+*/×÷()%-]|\\times|\\cdot|\\div)+)\s*[=≈]`)
	number = regexp.MustCompile(`^(?P<open>[(\[<]?)\s*` + money + `(?P<sign>[-+]?)[\s*]*` + money + `(?:` +
		`(?P<whole>\d+)(?:\s+and)?\s+(?P<part>\d+)/(?P<parts>\d+)|` +
		`(?P<top>` + decimal + `)(?:\s*/\s*(?P<bottom>-?` + decimal + `)|(?:[eE]|\s*(?:×|\\times|\\cdot)\s*10\s*\^\s*)(?P<exponent>[-+]?\d{1,3}))?)`)
	or = regexp.MustCompile(`,?\s+or\s`)

	fraction = regexp.MustCompile(`\\[dtc]?frac\s*(?:\{\s*(-?[\d.,]+)\s*\}|(\d))\s*(?:\{\s*(-?[\d.,]+)\s*\}|(\d))`)
	degrees  = regexp.MustCompile(`\^\s*(\{\s*\\circ\s*\}|\\circ)|\\(text)?degree`)
	// looks are the commands that change only how their content looks.
	looks = regexp.MustCompile(`\\(text)?color\{\w+\}|\\(text(bf|it|rm|sf|tt|normal)?|math(bf|it|rm|sf|tt)|bm|boldsymbol|mbox|boxed|fbox|underline|displaystyle|[Ll]arge|bf|rm|left|right|q?quad)\b|\\[()\[\]]|[{}$]`)
	// spellings runs before the rest. A space may part a number's thousands, and the tab that stands for markup may not.
	spellings = strings.NewReplacer(
		"{,}", ",", `\!`, "", `\,`, " ", `\;`, " ", `\:`, " ", `\ `, " ", "\u00a0", " ", "\u2009", " ", "\u202f", " ", "\ufe0f", "",
		`\$`, "\t", `\%`, "%", `\euro`, "€", `\pounds`, "£", `\approx`, "≈", "\u2212", "-", "\u2013", "-", "~", "\t",
		"½", "\t1/2", "⅓", "\t1/3", "⅔", "\t2/3", "¼", "\t1/4", "¾", "\t3/4", "⅛", "\t1/8", "。", ".", "：", ":",
	)
)

// quantity is a number with its unit, if that is a known one.
type quantity struct {
	value *big.Rat
	unit  string
}

// style is how a text is to be read.
type style struct {
	// maths takes a letter straight after the number for a variable.
	maths bool
	// strict allows no remark after the units.
	strict bool
}

// undecorate takes LaTeX's markup out of text, and respells fractions and signs.
func undecorate(text string) string {
	if text = spellings.Replace(text); strings.Contains(text, `\`) {
		text = degrees.ReplaceAllString(fraction.ReplaceAllString(text, "\t$1$2/$3$4\t"), "°")
	}
	if strings.ContainsAny(text, `\{}$`) {
		text = looks.ReplaceAllString(text, "\t")
	}
	return text
}

// readQuantity returns nil unless text is one number. It may give that twice, as in "3/4 or 0.75".
func readQuantity(text string, as style) *quantity {
	if len(text) > maxFinalBytes {
		return nil
	}
	if text = strings.TrimSpace(text); text != "" && strings.Trim(text, "0123456789") == "" {
		return &quantity{value: exact(text)}
	}
	var first *quantity
	for _, offer := range or.Split(undecorate(text), -1) {
		q := readOffer(offer, as)
		if first == nil {
			first = q
		}
		if !q.equals(first) {
			return nil
		}
	}
	return first
}

func readOffer(text string, as style) *quantity {
	for {
		text = text[len(leadIn.FindString(text)):]
		left := named.FindString(text)
		if left == "" {
			break
		}
		text = text[len(left):]
	}
	match := number.FindStringSubmatch(text)
	if match == nil {
		return nil
	}
	group := func(name string) string { return match[number.SubexpIndex(name)] }
	if group("open") != "" && strings.Contains(match[0], ",") { // the pair (100,200)
		return nil
	}
	value := exact(group("top") + group("part"))
	if exponent := group("exponent"); exponent != "" {
		value.Mul(value, exact("1e"+exponent))
	}
	if bottom := group("bottom") + group("parts"); bottom != "" {
		divisor := exact(bottom)
		if divisor.Sign() == 0 || group("whole") != "" && value.Cmp(divisor) >= 0 {
			return nil
		}
		value.Quo(value, divisor)
	}
	if whole := group("whole"); whole != "" {
		value.Add(value, exact(whole))
	}
	if group("sign") == "-" {
		value.Neg(value)
	}
	rest := text[len(match[0]):]
	if group("open") == "<" {
		var closed bool
		if rest, closed = strings.CutSuffix(strings.TrimSpace(rest), ">"); !closed {
			return nil
		}
	}
	return withUnits(value, rest, as)
}

var ungroup = strings.NewReplacer(",", "", " ", "")

// exact is given only what number has matched. A fraction's halves come apart, because Rat takes its leading 0 for octal.
func exact(numeral string) *big.Rat {
	value, _ := new(big.Rat).SetString(ungroup.Replace(numeral))
	return value
}

func (q *quantity) equals(other *quantity) bool {
	return q.answers(other) || other.answers(q)
}

// answers reports whether q is right where want is the reference. Neither is if it is nil.
func (q *quantity) answers(want *quantity) bool {
	if q == nil || want == nil || q.unit != "" && want.unit != "" && q.unit != want.unit {
		return false
	}
	if q.value.Cmp(want.value) == 0 {
		return true
	}
	percent, share := q, want
	if want.unit == "%" {
		percent, share = want, q
	}
	// A bare reference of 25 is likelier 25% than 2500%.
	return percent.unit == "%" && share.unit == "" && (share == q || new(big.Rat).Abs(share.value).Cmp(big.NewRat(1, 1)) < 0) &&
		new(big.Rat).Mul(share.value, big.NewRat(100, 1)).Cmp(percent.value) == 0
}
