package episode

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	maxBodyBytes   = 16 << 20
	maxHeaderBytes = 64 << 10
	headerPatience = time.Minute
	// idlePatience is well above that of clients, so that none sends on a connection that is being closed.
	idlePatience = 15 * time.Minute
)

// Endpoint is a worker's one server for all episodes. The key of a request says whose it is.
type Endpoint struct {
	server   http.Server
	baseURL  string
	episodes sync.Map
}

// Listen starts one on a free port of the loopback interface.
func Listen() (*Endpoint, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	e := &Endpoint{baseURL: "http://" + listener.Addr().String() + "/v1"}
	e.server = http.Server{Handler: http.HandlerFunc(e.serve), ReadHeaderTimeout: headerPatience, IdleTimeout: idlePatience, MaxHeaderBytes: maxHeaderBytes}
	go func() { _ = e.server.Serve(listener) }() // ends when Close does
	return e, nil
}

// Close stops it.
func (e *Endpoint) Close() { _ = e.server.Close() }

func (e *Endpoint) serve(w http.ResponseWriter, r *http.Request) {
	found, _ := e.episodes.Load(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	ep, live := found.(*Episode)
	if !live {
		w.Header().Set("Connection", "close")
		refuse("invalid_api_key", "this is no key of an episode under way; give the client the api_key that its call was given").withStatus(http.StatusUnauthorized).send(w)
		return
	}
	var refused *refusal
	switch route := r.Method + " " + r.URL.Path; {
	case route == "POST /v1/chat/completions" || route == "POST /v1/completions":
		refused = ep.complete(w, r, strings.Contains(route, "chat"))
	case route == "GET /v1/models":
		sendJSON(w, http.StatusOK, map[string]any{"object": "list", "data": []any{describeModel(ep.uses.Actor.GetModel())}})
	case strings.HasPrefix(route, "GET /v1/models/"):
		sendJSON(w, http.StatusOK, describeModel(strings.TrimPrefix(route, "GET /v1/models/")))
	default:
		refused = refuse("unknown_url", "there is no %.80s here; have the agent use /v1/chat/completions or /v1/completions", route).withStatus(http.StatusNotFound)
	}
	if refused == errOver {
		// An agent that heeds its cancellation hangs up. Given this error first, it would be cancelled in the middle of its clean-up.
		select {
		case <-r.Context().Done():
		case <-time.After(reaction):
		}
	}
	if refused != nil {
		ep.countRefusal()
		refused.send(w)
	}
}

func describeModel(name string) map[string]any {
	return map[string]any{"id": name, "object": "model", "created": 1, "owned_by": "callboard"}
}

func (ep *Episode) complete(w http.ResponseWriter, r *http.Request, isChat bool) *refusal {
	var asked body
	var q *question
	content, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse("request_too_large", "the request is over the limit of %d MiB", maxBodyBytes>>20).withStatus(http.StatusRequestEntityTooLarge)
	}
	if err == nil {
		err = json.Unmarshal(content, &asked)
	}
	if err == nil {
		q, err = asked.question(isChat, ep.latest.Load())
	}
	if err != nil {
		return refuse("invalid_request", "%v", err)
	}
	ep.latest.Store(q)
	answers, refused := ep.ask(r.Context(), q)
	if refused == nil {
		sendAnswers(w, &asked, ep.uses.Actor.GetModel(), isChat, answers)
	}
	return refused
}
