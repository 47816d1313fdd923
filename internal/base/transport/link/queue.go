package link

import "sync"

// Queue never blocks those who add, so they must bound what they have in flight.
type Queue[T any] struct {
	mu    sync.Mutex
	items []T
	ready chan struct{}
}

// NewQueue returns an empty queue.
func NewQueue[T any]() *Queue[T] { return &Queue[T]{ready: make(chan struct{}, 1)} }

// Add appends items.
func (q *Queue[T]) Add(items ...T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, items...)
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// Ready yields when there may be items to take.
func (q *Queue[T]) Ready() <-chan struct{} { return q.ready }

// Take removes and returns all items, in order.
func (q *Queue[T]) Take() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items
}
