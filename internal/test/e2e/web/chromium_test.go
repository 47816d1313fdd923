//go:build slow

package web_test

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	. "github.com/callboard/callboard/internal/test/harness"
)

// browser is a headless Chromium that can resolve no name, so it talks to loopback alone.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// openBrowser also fails the test on any uncaught exception, and on whatever the page's policy refuses.
func openBrowser(t *testing.T) *browser {
	path, err := exec.LookPath("chromium")
	Must(t, err)
	ctx, stopAll := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, stop := chromedp.NewContext(ctx)
	messages, read := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(read)
		for message, err := range messages {
			if err == nil && (message.Type == chromedp.ConsoleException || message.Type == chromedp.ConsoleError && message.Source != "network") {
				t.Errorf("%s:%d: %s", message.URL, message.Line+1, message.Text)
			}
		}
	}()
	t.Cleanup(func() {
		stop()
		stopAll()
		<-read
	})
	return &browser{t: t, ctx: ctx}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	Must(b.t, chromedp.Do(ctx, steps...))
}

func evaluate[T any](b *browser, format string, args ...any) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	Must(b.t, err)
	return value
}

// await waits until a JavaScript expression is true, and fails if the page reports an error meanwhile.
func (b *browser) await(format string, args ...any) {
	b.t.Helper()
	expression := fmt.Sprintf(format, args...)
	Await(b.t, expression, func() bool {
		time.Sleep(20 * time.Millisecond) // leaves the browser time for the page
		if trouble := b.text("#trouble"); trouble != "" && !strings.Contains(expression, "#trouble") {
			b.t.Fatalf("waiting for %s, the page says: %s", expression, trouble)
		}
		return evaluate[bool](b, "Boolean(%s)", expression)
	})
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, "document.querySelector(%q)?.textContent ?? ''", selector)
}

// sees waits until an element that matches has this text, and requires that no text has become an element.
func (b *browser) sees(selector, text string) {
	b.t.Helper()
	b.await("[...document.querySelectorAll(%q)].some((element) => element.textContent.includes(%q))", selector, text)
	if evaluate[bool](b, "document.querySelector('.injected') !== null") {
		b.t.Fatalf("%q was taken for HTML", text)
	}
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.await("document.querySelector(%q)", selector)
	evaluate[bool](b, "document.querySelector(%q).click(), true", selector)
}

// painted returns the number of strongly colored pixels on a canvas, which leaves its axes out.
func (b *browser) painted(selector string) int {
	b.t.Helper()
	b.await("document.querySelector(%q)?.width", selector)
	return evaluate[int](b, `(() => {
		const canvas = document.querySelector(%q), {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
		return data.filter((red, i) => i %% 4 === 0 && data[i + 3] > 128 && Math.abs(red - data[i + 2]) > 80).length;
	})()`, selector)
}
