package httpd_test

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/callboard/callboard/internal/monitor/httpd"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const secret = "a cluster's own long token"

var token = httpd.ReadOnlyToken(secret)

func serve(t *testing.T, token string) *httpd.Server {
	server, err := httpd.Listen("0", token)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	content := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "content") })
	server.Serve(content, content)
	return server
}

type answer struct {
	status int
	header http.Header
	body   string
}

// ask takes headers as names and values in turn, and follows no redirect.
func ask(t *testing.T, method, url string, headers ...string) answer {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host, request.Close = request.Header.Get("Host"), true
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(body)}
}

// Scrapers keep the token in their files, so a release must not change how it is derived.
func TestTheTokenIsStable(t *testing.T) {
	if want := "cb1r-MUQW47Y6SOLDDFPGPTGGULB3O5S5KVB4"; token != want {
		t.Errorf("got %s, want %s", token, want)
	}
}

func TestNothingIsServedWithoutTheToken(t *testing.T) {
	server := serve(t, token)
	for _, path := range []string{"", "app.js", "api/runs", "metrics", "debug/pprof/", "debug/pprof/profile", "healthz", "debug/../metrics", "/metrics", "?token=", "?token=" + token[:10]} {
		for _, headers := range [][]string{
			{}, {"Accept", "text/html"}, {"Authorization", "Bearer"}, {"Authorization", "Bearer " + secret},
			{"Authorization", "Bearer " + httpd.ReadOnlyToken("another cluster's")}, {"Authorization", "Basic " + token}, {"Cookie", "other=" + token},
		} {
			for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodOptions} {
				if got := ask(t, method, server.URL()+path, headers...); got.status != http.StatusUnauthorized || !strings.Contains(got.body, "--read-only") || got.header.Get("Set-Cookie") != "" {
					t.Errorf("%s /%s with %q: %+v", method, path, headers, got)
				}
			}
		}
	}
}

func TestTheTokenOnlyReads(t *testing.T) {
	server := serve(t, token)
	for _, got := range []answer{
		ask(t, http.MethodGet, server.URL()+"metrics", "Authorization", "bearer "+token),
		ask(t, http.MethodGet, server.URL()+"metrics?token="+token),
	} {
		if got.body != "content" || !strings.HasPrefix(got.header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("got %+v", got)
		}
	}
	if got := ask(t, http.MethodGet, server.URL()+"debug/pprof/goroutine?debug=1&token="+token); !strings.Contains(got.body, "TestTheTokenOnlyReads") {
		t.Errorf("pprof gave %+v", got)
	}
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
		if got := ask(t, method, server.Link()); got.status != http.StatusMethodNotAllowed {
			t.Errorf("%s: %+v", method, got)
		}
	}
}

func TestTheLinkLogsIn(t *testing.T) {
	server := serve(t, token)
	logIn := func(server *httpd.Server, headers ...string) (*url.URL, *http.Cookie) {
		page, err := url.Parse(server.URL() + ask(t, http.MethodGet, server.Link()).header.Get("Location"))
		if err != nil {
			t.Fatal(err)
		}
		got := ask(t, http.MethodGet, page.String(), headers...)
		cookie, err := http.ParseSetCookie(got.header.Get("Set-Cookie"))
		if err != nil || got.status != http.StatusSeeOther || got.header.Get("Location") != "./" {
			t.Fatalf("got %+v, %v", got, err)
		}
		page.RawQuery = ""
		return page, cookie
	}
	page, cookie := logIn(server)
	if _, proxied := logIn(server, "X-Forwarded-Proto", "https"); !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || cookie.Secure || !proxied.Secure {
		t.Errorf("the cookie is %+v", cookie)
	}
	if got := ask(t, http.MethodGet, page.String(), "Cookie", cookie.Name+"="+cookie.Value); got.body != "content" {
		t.Errorf("with the cookie: %+v", got)
	}
	if got := ask(t, http.MethodGet, page.String(), "Cookie", cookie.Name+"=wrong", "Accept", "text/html"); got.status != http.StatusUnauthorized || !strings.Contains(got.body, "<form") {
		t.Errorf("with a wrong cookie: %+v", got)
	}

	jar, _ := cookiejar.New(nil)
	jar.SetCookies(page, []*http.Cookie{cookie})
	other, _ := logIn(serve(t, httpd.ReadOnlyToken("another cluster's")))
	if len(jar.Cookies(page.JoinPath("api/runs"))) != 1 || len(jar.Cookies(other))+len(jar.Cookies(other.JoinPath("../"))) > 0 {
		t.Error("a browser would not send the token to this server, or would to another on its host")
	}
}

func TestLoopbackAnswersOnlyToItsOwnNames(t *testing.T) {
	server := serve(t, token)
	if server.Public() || !strings.HasPrefix(server.URL(), "http://127.0.0.1:") {
		t.Fatalf("a bare port is at %s", server.URL())
	}
	for host, want := range map[string]int{
		"localhost:9000": 200, "LOCALHOST": 200, "127.0.0.2:80": 200, "[::1]:7480": 200, "[::1]": 200,
		"rebound.invalid:7480": 421, "localhost.rebound.invalid": 421, "127.0.0.1.rebound.invalid": 421,
	} {
		if got := ask(t, http.MethodGet, server.URL(), "Host", host, "Authorization", "Bearer "+token); got.status != want {
			t.Errorf("%s: got %d, want %d", host, got.status, want)
		}
	}
}

func TestBadAddresses(t *testing.T) {
	for _, address := range []string{"localhost", ":http", "70000", "http://localhost:7480", "localhost:"} {
		if _, err := httpd.Listen(address, token); err == nil || !strings.Contains(err.Error(), "HOST:PORT") {
			t.Errorf("%s: %v", address, err)
		}
	}
}
