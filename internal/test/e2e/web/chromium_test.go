//go:build slow

package web_test

import (
	"context"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	. "github.com/callboard/callboard/internal/test/harness"
)

// browser is a headless Chromium that can resolve no name, so it talks to loopback alone.
type browser struct {
	t   *testing.T
	ctx context.Context
	// headless means that the head is gone, so a page may say so.
	headless bool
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
		if trouble := b.text("#trouble"); trouble != "" && !b.headless {
			b.t.Fatalf("waiting for %s, the page says: %s", expression, trouble)
		}
		return evaluate[bool](b, "Boolean((%s))", expression)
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

// visit logs in to a command's dashboard, and opens a page of it.
func (b *browser) visit(p *Process, page string) {
	b.t.Helper()
	root, token := awaitPort(b.t, p)
	b.headless = false
	b.do(chromedp.Navigate(root + "?token=" + token + "#" + page))
}

// open goes to another page, as a link does. Nothing is left of the last one when it returns.
func (b *browser) open(page string) {
	b.t.Helper()
	evaluate[bool](b, "document.querySelector('main').replaceChildren(), location.hash = %q, true", page)
}

// isAt waits until the address has these parameters.
func (b *browser) isAt(parameters ...string) {
	b.t.Helper()
	for _, parameter := range parameters {
		b.await("location.hash.slice(1).split('&').includes(%q)", parameter)
	}
}

func (b *browser) texts(selector string) []string {
	b.t.Helper()
	return evaluate[[]string](b, "[...document.querySelectorAll(%q)].map((element) => element.textContent)", selector)
}

// press clicks the button or link that has this text.
func (b *browser) press(text string) {
	b.t.Helper()
	const found = "[...document.querySelectorAll('button:enabled, a')].find((element) => element.checkVisibility() && element.textContent.includes(%q))"
	b.await("((element) => element && (element.click(), true))("+found+")", text)
}

// fill gives an input or a select with this label a value.
func (b *browser) fill(label, value string) {
	b.t.Helper()
	b.await(`((input) => input && (input.value = %[2]q, input.value === %[2]q) && input.dispatchEvent(new Event(input.options ? "change" : "input")))(
		document.querySelector("[aria-label='%[1]s']"))`, label, value)
}

// spot returns the point of the window that is at a share of a chart's width.
func (b *browser) spot(chart string, across float64) (x, y float64) {
	b.t.Helper()
	b.await("document.querySelector(%q)?.clientWidth", chart+" .u-over")
	box := evaluate[struct{ X, Y, Width, Height float64 }](b,
		"((over) => (over.scrollIntoView({block: 'nearest'}), over.getBoundingClientRect().toJSON()))(document.querySelector(%q))", chart+" .u-over")
	return box.X + across*box.Width, box.Y + box.Height/2
}

// hover moves the mouse onto a chart, and returns the tooltip's lines once the first is this one.
func (b *browser) hover(chart string, across float64, first string) (lines []string) {
	b.t.Helper()
	Await(b.t, "a tooltip of "+first, func() bool {
		x, y := b.spot(chart, across)
		b.do(chromedp.MouseEvent(chromedp.MouseMoved, x, y+1), chromedp.MouseEvent(chromedp.MouseMoved, x, y))
		lines = b.texts("#tooltip:not([hidden]) > div")
		return len(lines) > 0 && lines[0] == first
	})
	return lines
}

// drag selects from one share of a chart's width to another.
func (b *browser) drag(chart string, from, to float64) {
	b.t.Helper()
	left, y := b.spot(chart, from)
	right, _ := b.spot(chart, to)
	b.do(chromedp.MouseEvent(chromedp.MouseMoved, left, y), chromedp.MouseEvent(chromedp.MousePressed, left, y, chromedp.ButtonLeft, chromedp.ClickCount(1)),
		chromedp.MouseEvent(chromedp.MouseMoved, right, y, chromedp.ButtonLeft), chromedp.MouseEvent(chromedp.MouseReleased, right, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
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
