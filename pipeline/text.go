package pipeline

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// decodeText returns a file as UTF-8, with line feeds and no byte order mark.
func decodeText(data []byte, start place) (string, *Error) {
	if len(data) > maxFileBytes {
		return "", tooLarge(start, "the file")
	}
	text := string(data)
	if order := utf16Order(data); order != nil {
		if len(data)%2 != 0 {
			return "", start.errorf("the file looks like UTF-16 but ends in half a character; save it as UTF-8")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	text = newlines.Replace(strings.TrimLeft(text, "\ufeff"))

	at := start
	at.line, at.column = 1, 1
	for i, r := range text {
		switch {
		case r == '\n':
			at.line, at.column = at.line+1, 0
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)):
			return "", at.errorf("the byte 0x%02X is not UTF-8; save the file as UTF-8", text[i])
		case unicode.IsControl(r) && r != '\t':
			return "", at.errorf("YAML does not allow the control character %U; remove it", r)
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

// utf16Order goes by the byte order mark, or else by the zero half of a first ASCII character.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}) || data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}) || data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}
