package pipefile

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"

	encodings "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// decodeText returns a file as UTF-8, with line feeds and no byte order mark.
func decodeText(data []byte, start place) (string, *Error) {
	if len(data) > maxFileBytes {
		return "", tooLarge(start, "the file")
	}
	decoded, _, _ := transform.Bytes(encodings.BOMOverride(transform.Nop), data) // it replaces what it cannot decode
	if replaced := []byte("\ufffd"); bytes.HasSuffix(decoded, replaced) && !bytes.HasSuffix(data, replaced) {
		return "", start.errorf("the file looks like UTF-16 but ends in half a character; save it as UTF-8")
	}
	text := newlines.Replace(strings.TrimLeft(string(decoded), "\ufeff"))

	at := start
	at.line, at.column = 1, 1
	for i, r := range text {
		switch {
		case r == '\n':
			at.line, at.column = at.line+1, 0
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)):
			return "", at.errorf("the byte 0x%02X is not UTF-8; save the file as UTF-8", text[i])
		case unicode.IsControl(r) && r != '\t':
			return "", at.errorf("YAML does not allow the control character %U; remove it, or save the file as UTF-8", r)
		}
		at.column++
	}
	return text, nil
}

// isFalseSpace reports a no-break or zero-width space, as text pasted from a web page has.
func isFalseSpace(r rune) bool {
	return r > unicode.MaxASCII && (unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff')
}

func falseSpace(at place, text string) *Error {
	r, _ := utf8.DecodeRuneInString(text[strings.IndexFunc(text, isFalseSpace):])
	return at.errorf("the character %U looks like a space and is none; type it again, or quote the text", r)
}
