package model

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Tokenizer maps each character of an alphabet to its index. The token after
// the last character ends a response.
type Tokenizer struct {
	symbols []rune
	tokens  map[rune]int32
}

func newTokenizer(alphabet string) (Tokenizer, error) {
	if !utf8.ValidString(alphabet) {
		return Tokenizer{}, errors.New("alphabet is not valid UTF-8")
	}
	t := Tokenizer{symbols: []rune(alphabet), tokens: make(map[rune]int32)}
	for i, symbol := range t.symbols {
		if _, repeated := t.tokens[symbol]; repeated {
			return Tokenizer{}, fmt.Errorf("alphabet has %q twice; list each character once", symbol)
		}
		t.tokens[symbol] = int32(i)
	}
	return t, nil
}

// End returns the token that ends a response.
func (t Tokenizer) End() int32 { return int32(len(t.symbols)) }

func (t Tokenizer) vocabulary() int { return len(t.symbols) + 1 }

// Encode returns a token for each character of text, and adds no end token.
func (t Tokenizer) Encode(text string) ([]int32, error) {
	tokens := make([]int32, 0, len(text))
	for _, symbol := range text {
		token, ok := t.tokens[symbol]
		if !ok {
			return nil, fmt.Errorf("character %d of %.40q is %q, which the alphabet %.100q lacks; add it to the model's alphabet",
				len(tokens)+1, text, symbol, string(t.symbols))
		}
		tokens = append(tokens, token)
	}
	return tokens, nil
}

// Decode returns the text up to the first token that is not a character.
func (t Tokenizer) Decode(tokens []int32) string {
	var text strings.Builder
	for _, token := range tokens {
		if token < 0 || token >= t.End() {
			break
		}
		text.WriteRune(t.symbols[token])
	}
	return text.String()
}
