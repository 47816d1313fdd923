package httpd

import (
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base32"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// TokenPrefix tells a read-only token from a cluster's.
const TokenPrefix = "cb1r-"

const (
	cookieName     = "callboard"
	cookieLifetime = 30 * 24 * time.Hour
)

// ReadOnlyToken derives the token for HTTP from a cluster's secret. The secret cannot be had back from it.
func ReadOnlyToken(secret string) string {
	return TokenPrefix + derive(secret, "callboard read-only token v1", 20)
}

func derive(secret, purpose string, bytes int) string {
	key, err := hkdf.Key(sha256.New, []byte(secret), nil, purpose, bytes)
	if err != nil {
		panic(err) // only for a length that no caller asks for
	}
	return base32.StdEncoding.EncodeToString(key)
}

// guard lets a request through only if it has the token, and only to read.
type guard struct {
	token string
	// Browsers share cookies among a host's ports. So ours is only for this folder, which other servers cannot guess.
	folder string
	// host is the name that a loopback port was asked for by. It is empty if the port is public.
	host string
	next http.Handler
}

var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
	"Cross-Origin-Resource-Policy": "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "no-referrer",
	"Cache-Control":                "no-store",
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range headers {
		w.Header().Set(name, value)
	}
	path, inFolder := strings.CutPrefix(r.URL.Path, "/"+g.folder)
	inLink := g.matches(r.URL.Query().Get("token"))
	switch {
	case !g.knowsHost(r.Host):
		http.Error(w, "this port is on loopback, and answers only to localhost and loopback addresses; have a proxy send one of those as Host", http.StatusMisdirectedRequest)
	case !inLink && !g.hasToken(r):
		refuse(w, r, path)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "this port is read-only", http.StatusMethodNotAllowed)
	case inLink && path == "/" && inFolder:
		g.logIn(w, r)
	case inLink && path == "/":
		redirect(w, g.folder+"/?token="+g.token)
	case inFolder:
		http.StripPrefix("/"+g.folder, g.next).ServeHTTP(w, r)
	default:
		g.next.ServeHTTP(w, r)
	}
}

func (g *guard) matches(token string) bool {
	return subtle.ConstantTimeCompare([]byte(strings.TrimSpace(token)), []byte(g.token)) == 1
}

func (g *guard) hasToken(r *http.Request) bool {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") && g.matches(token) {
		return true
	}
	cookie, err := r.Cookie(cookieName)
	return err == nil && g.matches(cookie.Value)
}

// knowsHost turns away a web page whose own name has been pointed at loopback.
func (g *guard) knowsHost(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return g.host == "" || strings.EqualFold(host, g.host) || strings.EqualFold(host, "localhost") || net.ParseIP(strings.Trim(host, "[]")).IsLoopback()
}

// logIn moves the token from the address bar into a cookie. That names no path, so it holds for the folder that was asked for.
func (g *guard) logIn(w http.ResponseWriter, r *http.Request) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: g.token, MaxAge: int(cookieLifetime.Seconds()), HttpOnly: true,
		// Strict would lose the cookie on this very redirect, when the link was on another site.
		SameSite: http.SameSiteLaxMode, Secure: r.Header.Get("X-Forwarded-Proto") == "https",
	})
	redirect(w, "./")
}

// redirect leaves the address relative, since a proxy may serve all of this below a path.
func redirect(w http.ResponseWriter, to string) {
	w.Header().Set("Location", to)
	w.WriteHeader(http.StatusSeeOther)
}

// The form names no action, so the browser keeps the part of the address after #, which says what the link was to.
const loginPage = `<!doctype html><meta charset="utf-8"><meta name="color-scheme" content="light dark"><title>Callboard</title>
<h1>Callboard</h1>
<p>This needs the read-only token. Open the link that <code>callboard-head</code> printed when it started,
or paste what <code>callboard-head token --read-only</code> prints.
<form><input name="token" type="password" size="40" aria-label="Read-only token" autofocus required> <button>Log in</button></form>
`

func refuse(w http.ResponseWriter, r *http.Request, path string) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="callboard"`)
	if path != "/" || !strings.Contains(r.Header.Get("Accept"), "text/html") {
		http.Error(w, "this needs the read-only token, which `callboard-head token --read-only` prints, as `Authorization: Bearer TOKEN`; the cluster token is never taken here", http.StatusUnauthorized)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(http.StatusUnauthorized)
	_, _ = io.WriteString(w, loginPage)
}
