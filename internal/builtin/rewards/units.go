package rewards

import (
	"cmp"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	// unitWord is a word, perhaps with a power as in cm^2, after the punctuation that may come before one.
	unitWord    = regexp.MustCompile(`^(` + punctuation + `*[-/]?\s*)(?:([%°])|(\pL+(?:['’]s)?)(?:\s*\^\s*-?[1-3]\b|[²³])?)`)
	unitsEnd    = regexp.MustCompile(`^` + punctuation + `*$`)
	unfinished  = regexp.MustCompile(`^\s*(!|\.\.|…)`)
	secondClaim = regexp.MustCompile(`\band\b.*\d`)

	scales = map[string]int64{
		"dozen": 12, "hundred": 1e2, "thousand": 1e3, "thousands": 1e3, "lakh": 1e5, "million": 1e6, "millions": 1e6, "mil": 1e6, "mln": 1e6,
		"crore": 1e7, "billion": 1e9, "billions": 1e9, "trillion": 1e12, "万": 1e4, "亿": 1e8,
	}
	// units maps each spelling, less a plural's s, to the first of its line.
	units = spellingsOf(`% percent
		° degree deg
		mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kilometer kilometre
		inch inche, ft foot feet, yd yard, mi mile
		mg milligram, g gram, kg kilogram kilo, oz ounce, lb pound
		ml milliliter millilitre, l liter litre, gal gallon
		ms millisecond, s sec second, min minute, h hr hour, day, wk week, mo month, yr year
		dollar usd, cent, euro eur, am, pm`)
	// abbreviations may stand first though they are short. Another short word there is a product of variables, as in 6xy.
	abbreviations = strings.Fields("in of is st nd rd th sq cu cc pt qt hz kw kj pa kb mb gb tb mph kph kmh N J W V Ω")
	// arithmetic are the words that make something else of the number before them.
	arithmetic = strings.Fields(`or not least most plus minus pi sqrt root factorial half halves third thirds fourth fourths fifth fifths
		tenth tenths hundredth hundredths two three four five six seven eight nine ten`)
	// remarks start what is said about a number, which may hold others. The prepositions do so only after a unit: "6 in 10" is odds.
	remarks      = strings.Fields("because since which")
	prepositions = strings.Fields("in for per after every at")
)

const (
	punctuation = `(?:[\s.,;:!*_"'”()\]#\p{Sc}\x{2600}-\x{27bf}\x{1f300}-\x{1faff}` + "`" + `])`
	// maxUnitWords is how many words a reference's unit may have.
	maxUnitWords = 4
)

func spellingsOf(table string) map[string]string {
	names := make(map[string]string)
	for line := range strings.FieldsFuncSeq(table, func(r rune) bool { return r == ',' || r == '\n' }) {
		words := strings.Fields(line)
		for _, word := range words {
			names[word] = words[0]
		}
	}
	return names
}

func unitOf(word string) string {
	lower := strings.ToLower(word)
	if word == "M" || word == "G" || word == "S" || word == "H" { // 6M may be millions
		return ""
	}
	return cmp.Or(units[lower], units[strings.TrimSuffix(lower, "s")])
}

var respelled = strings.NewReplacer("a.m.", "am", "p.m.", "pm", "A.M.", "am", "P.M.", "pm", "per cent", "percent", "third grade", "grade", "fourth grade", "grade", "fifth grade", "grade", "T-shirt", "shirt", "t-shirt", "shirt", "and a quarter", "and a half", "万", " 万 ", "亿", " 亿 ")

// withUnits returns value as what follows it makes it, or nil if that is more than scale words and units.
func withUnits(value *big.Rat, rest string, as style) *quantity {
	if unfinished.MatchString(rest) || as.maths && strings.Contains(rest, "!") { // 6! or 0.33...
		return nil
	}
	q, words := &quantity{value: value}, 0
	for rest = respelled.Replace(rest); !unitsEnd.MatchString(rest); {
		match := unitWord.FindStringSubmatch(rest)
		if match == nil {
			return nil
		}
		attached, word := match[1] == "", match[2]+match[3]
		lower := strings.ToLower(word)
		rest = rest[len(match[0]):]
		switch scale := scales[lower]; {
		case scale > 0 && words == 0:
			value.Mul(value, big.NewRat(scale, 1))
			continue
		case scale > 0 || slices.Contains(arithmetic, lower) || strings.ContainsAny(word, "或半"):
			return nil
		case !as.strict && (slices.Contains(remarks, lower) || words > 0 && slices.Contains(prepositions, lower)):
			if secondClaim.MatchString(rest) {
				return nil
			}
			return q
		case words == 0 && !mayFollowNumber(word, attached, as), words > 0 && !mayFollowUnit(word, q.unit):
			return nil
		case as.strict && (words == maxUnitWords || len(word) > 1 && unicode.IsUpper(rune(word[0])) && unitOf(word) == "" && !slices.Contains(abbreviations, lower)):
			return nil // a date or a title, such as 5 March
		case words == 0:
			q.unit = unitOf(word)
		}
		words++
	}
	return q
}

func mayFollowNumber(word string, attached bool, as style) bool {
	first, _ := utf8.DecodeRuneInString(word)
	switch known := unitOf(word) != "" || slices.Contains(abbreviations, word) || slices.Contains(abbreviations, strings.ToLower(word)); {
	case !unicode.IsLetter(first):
		return true
	case len(word) == 1 && attached && as.maths:
		return false
	case known:
		return true
	case unicode.In(first, unicode.Latin, unicode.Greek, unicode.Common):
		return !attached && utf8.RuneCountInString(word) > 2 && word != "squared" && word != "cubed"
	}
	return true // other scripts write no variables, and some no spaces
}

func mayFollowUnit(word, unit string) bool {
	first, size := utf8.DecodeRuneInString(word)
	isVariable := size == len(word) && unicode.In(first, unicode.Latin, unicode.Greek)
	return !isVariable || word == "a" || unitOf(word) != "" || unit == "°" && (word == "C" || word == "F")
}
