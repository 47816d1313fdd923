package datareader

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/builtin/datareader/formats"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

const mapRecords, mapBytes = 512, 1 << 20

// mapper has Python map one bundle of records, while it takes in the one before and gathers the next.
type mapper struct {
	*intake
	ctx  context.Context //nolint:containedctx // it lives for one call
	part *part

	gathered, sent bundle
	original       row
	mapped         []byte
}

// bundle is records as lines. Their objects point into text, or into what that was before it grew.
type bundle struct {
	records []formats.Record
	text    []byte
}

func (in *intake) newMapper(ctx context.Context, p *part) (*mapper, error) {
	colon := strings.LastIndexByte(p.mapName(), ':')
	source, name := p.mapName()[:colon], p.mapName()[colon+1:]
	if filepath.IsAbs(source) {
		source = actor.Locate(ctx, source)
	}
	if err := in.functions.ask(ctx, "load_map", map[string]any{"source": source, "name": name, "seed": in.Seed, "path": len(in.info.Parts)}, nil); err != nil {
		return nil, fmt.Errorf("%s.map: %w", in.Key, err)
	}
	return &mapper{intake: in, ctx: ctx, part: p, original: row{}}, nil
}

func (m *mapper) add(record formats.Record) error {
	b := &m.gathered
	start := len(b.text)
	b.text = append(b.text, record.Object...)
	record.Object, record.Offset = b.text[start:], -1
	for i, c := range record.Object {
		if c == '\n' { // only between values can it stand as it is
			record.Object[i] = ' '
		}
	}
	if b.records, b.text = append(b.records, record), append(b.text, '\n'); len(b.records) < mapRecords && len(b.text) < mapBytes {
		return nil
	}
	return m.exchange()
}

// finish takes in all that has been added.
func (m *mapper) finish() error {
	if err := m.exchange(); err != nil {
		return err
	}
	return m.exchange()
}

func (m *mapper) exchange() error {
	done := m.sent.records
	answers, err := m.receive(done)
	if m.sent, m.gathered = m.gathered, (bundle{}); err == nil && len(m.sent.records) > 0 {
		err = m.functions.send(m.ctx, "map", map[string]any{"count": len(m.sent.records)}, m.sent.text)
	}
	for i := 0; i < len(answers) && err == nil; i++ {
		err = m.take(done[i], answers[i])
	}
	return err
}

func (m *mapper) receive(records []formats.Record) (answers []value.Value, err error) {
	if len(records) == 0 {
		return nil, nil
	}
	answers = make([]value.Value, len(records))
	err = m.functions.receive(nil)
	for i := 0; i < len(answers) && err == nil; i++ {
		answers[i], err = m.functions.line()
	}
	if refused, ok := errors.AsType[*refusal](err); ok && refused.Record > 0 {
		return nil, fmt.Errorf("%s: %s.map: %w", records[refused.Record-1].Place, m.Key, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s or one of the next %d records: %s.map: %w", records[0].Place, len(records)-1, m.Key, err)
	}
	return answers, nil
}

// take is given null, or a list of the keys that stay as the file has them, and then an object of the others.
func (m *mapper) take(record formats.Record, answer value.Value) error {
	if answer.Kind() == value.Null {
		m.part.info.Dropped++
		return nil
	}
	clear(m.original)
	if err := (mapping{}).fill(m.original, record.Object); err != nil {
		return record.Place.Errorf("%v", err)
	}
	m.mapped = append(m.mapped[:0], '{')
	for item := range answer.Items() {
		if item.Kind() == value.Text {
			key := item.Text()
			m.mapped = append(value.AppendKey(m.mapped, key), m.original[key]...)
			continue
		}
		if len(item) > len("{}") && len(m.mapped) > len("{") {
			m.mapped = append(m.mapped, ',')
		}
		m.mapped = append(m.mapped, item[1:]...)
	}
	record.Object, record.Place.Mapped = m.mapped, true
	if err := record.CheckLimits(); err != nil {
		return err
	}
	_, _ = m.digest.Write(m.mapped) // a hash takes all
	return m.intake.add(record)
}
