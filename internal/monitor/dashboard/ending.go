package dashboard

import (
	"maps"
	"net/http"
	"sync"
	"time"
)

const (
	// A page asks again at once, since a hidden tab's timers may sleep for a minute. Holding
	// it for longer would let a few tabs take all of the connections that a browser allows.
	endingHeld = time.Second
	// A page that has not asked for pageGone is closed, and lastLook is the longest that the others are waited for.
	pageGone, lastLook = 3 * time.Second, 5 * time.Second
	maxPages           = 256
)

// Ending lets the open pages take a last look before a dashboard ends with its run.
type Ending struct {
	mu sync.Mutex
	// pages has when each last asked, until it has had its look.
	pages map[string]time.Time
	begun chan struct{}
}

// NewEnding returns one that has not begun.
func NewEnding() *Ending { return &Ending{pages: map[string]time.Time{}, begun: make(chan struct{})} }

// Await tells the pages, and waits until each is done. Without any it returns at once.
func (e *Ending) Await() {
	close(e.begun)
	for began := time.Now(); e.forget(began.Add(-pageGone)) > 0 && time.Since(began) < lastLook; {
		time.Sleep(10 * time.Millisecond)
	}
}

// forget drops the pages that have been silent since a time, and returns how many are left.
func (e *Ending) forget(since time.Time) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.pages, func(_ string, asked time.Time) bool { return asked.Before(since) })
	return len(e.pages)
}

func (e *Ending) note(page string, waiting bool) {
	e.forget(time.Now().Add(-pageGone - lastLook))
	e.mu.Lock()
	defer e.mu.Unlock()
	if delete(e.pages, page); waiting && len(e.pages) < maxPages {
		e.pages[page] = time.Now()
	}
}

// ask answers whether the end has come, or null if there will be none.
func (e *Ending) ask(r *http.Request) (any, error) {
	if e == nil {
		return nil, nil
	}
	page := r.URL.Query().Get("page")
	e.note(page, !r.URL.Query().Has("done"))
	select {
	case <-e.begun:
		return true, nil
	case <-r.Context().Done(): // the tab is closed, or reloaded
		e.note(page, false)
	case <-time.After(endingHeld):
	}
	return false, nil
}
