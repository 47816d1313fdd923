package datareader

import (
	"errors"
	"maps"
	"regexp"
	"slices"

	"github.com/callboard/callboard/internal/builtin/chat"
	"github.com/callboard/callboard/internal/builtin/datareader/formats"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
	"github.com/callboard/callboard/internal/builtin/rewards"
)

// checkHolds refuses a value that a stage would, so that a run does not end over it part-way.
func (s *survey) checkHolds(w *wantedColumn, at formats.Place, columns row) error {
	v, path := columns[w.Name], s.mapping.pathOf(w.Name)
	if w.Unless != "" && (v == nil || v.Kind() == value.Null) && chat.IsEmpty(columns[w.Unless]) {
		return at.Errorf("the record has neither %q nor %q, and a stage needs one; add it, or say which key holds it, as with %s",
			path, s.mapping.pathOf(w.Unless), s.mapping.advise(map[string]string{w.Name: "KEY"}))
	}
	for _, holds := range w.holds {
		switch {
		case v == nil:
		case holds == "final-number":
			if err := rewards.CheckAnswer(v.Text()); err != nil {
				return at.Errorf("%q: %v", path, err)
			}
		case holds == "tools":
			if _, err := chat.Tools(v.Typed()); err != nil {
				return at.Errorf("%q %v; if it is not meant for the model, give the stage `inputs: {tools: \"\"}`", path, err)
			}
		case holds == "messages" || holds == "messages-with-media" || holds == "conversation":
			if err := w.checkMessages(v); err != nil && (holds != "messages-with-media" || !errors.Is(err, chat.ErrMedia)) {
				return at.Errorf("%q %v", path, err)
			}
			if holds == "conversation" && !chat.IsEmpty(v) && !hasReply(v.Typed()) {
				return at.Errorf("%q has no reply to learn from; it must be a list of messages, with one in the role \"assistant\"", path)
			}
			if key := s.unreadMedia(columns); key != "" {
				return at.Errorf("the record has %q, which the model would never see, since it is given only %q; if that is as it should be, say so with %s",
					key, path, s.mapping.advise(map[string]string{"unseen_" + key: key}))
			}
		}
	}
	return nil
}

func hasReply(conversation value.Value) bool {
	messages, _ := chat.Messages(conversation)
	return slices.ContainsFunc(messages, func(m chat.Message) bool { return m.Role == "assistant" })
}

// takesNumbersAsText keeps a prompt such as 1.50 as it is written.
func (w *wantedColumn) takesNumbersAsText() bool {
	return slices.Contains(w.holds, "text") || slices.Contains(w.holds, "messages") && !w.hasCellMessages
}

// spelledMessages is the start of text that holds messages as JSON, or as Python prints them.
var spelledMessages = regexp.MustCompile(`^\s*\[\s*\{\s*['"](role|content|from)['"]\s*:`)

func (w *wantedColumn) checkMessages(v value.Value) error {
	if v.Kind()&(value.Text|value.Cell) != 0 {
		isCell, spelled := v.Kind() == value.Cell, spelledMessages.MatchString(v.Text())
		w.hasCellMessages, w.hasCellText = w.hasCellMessages || isCell && spelled, w.hasCellText || isCell && !spelled && !chat.IsEmpty(v)
		switch {
		case w.hasCellMessages && w.hasCellText:
			return errors.New("is text in some rows and messages in others, which a table cannot mix; give all as messages, or save the data as JSON Lines")
		case spelled && v.Typed().Kind() != value.List:
			return errors.New("has messages written out as text, which the model would read with their brackets; save the data as JSON Lines or Parquet, with the messages as a list")
		case spelled:
			v = v.Typed()
		}
	}
	if v.Kind()&(value.List|value.Object|value.Null) == 0 || w.Optional && chat.IsEmpty(v) {
		return nil
	}
	_, err := chat.Messages(v)
	return err
}

// unreadMedia returns a key with images or the like that nothing in the pipeline names.
func (s *survey) unreadMedia(columns row) string {
	for _, key := range chat.Media {
		if !chat.IsEmpty(columns[key]) && s.wanted[key] == nil && !slices.Contains(slices.Collect(maps.Values(s.mapping.paths)), key) {
			return key
		}
	}
	return ""
}
