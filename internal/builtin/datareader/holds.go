package datareader

import (
	"errors"
	"maps"
	"slices"

	"github.com/callboard/callboard/internal/builtin/chat"
	"github.com/callboard/callboard/internal/builtin/datareader/formats"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
	"github.com/callboard/callboard/internal/builtin/rewards"
)

// checkHolds refuses a value that a stage would, so that a run does not end over it part-way.
func (s *survey) checkHolds(w *wantedColumn, at formats.Place, columns row) error {
	v, path := columns[w.Name], s.mapping.pathOf(w.Name)
	for _, holds := range w.holds {
		switch {
		case v == nil:
		case holds == "final-number":
			if err := rewards.CheckAnswer(v.Text()); err != nil {
				return at.Errorf("%q: %v", path, err)
			}
		case holds == "tools":
			if _, err := chat.Tools(v.Typed()); err != nil {
				return at.Errorf("%q %v; if it is not meant for the model, rename it in the data", path, err)
			}
		case holds == "messages" || holds == "messages-with-media":
			if err := checkMessages(v, w.Optional); err != nil && (holds == "messages" || !errors.Is(err, chat.ErrMedia)) {
				return at.Errorf("%q %v", path, err)
			}
			if key := s.unreadMedia(columns); key != "" {
				return at.Errorf("the record has %q, which the model would never see, since it is given only %q; if that is as it should be, say so with %s",
					key, path, s.mapping.advise(map[string]string{"unseen_" + key: key}))
			}
		}
	}
	return nil
}

func checkMessages(v value.Value, optional bool) error {
	if nested := v.Typed(); v.Kind() == value.Cell && slices.ContainsFunc(slices.Collect(nested.Items()), func(item value.Value) bool { return item.Kind() == value.Object }) {
		v = nested
	}
	if v.Kind()&(value.List|value.Object|value.Null) == 0 || optional && chat.IsEmpty(v) {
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
