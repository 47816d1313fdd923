package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"time"

	"github.com/tsenart/vegeta/v12/lib/plot"
)

//go:embed static
var static embed.FS

func assets() http.Handler {
	own, _ := fs.Sub(static, "static") // fails only for a malformed name
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(own))
	// The charts are uPlot's (MIT). It has no Go module of its own, and Vegeta's (MIT) embeds its release files.
	for _, name := range []string{"uPlot.min.js", "uPlot.min.css"} {
		mux.HandleFunc("/"+name, func(w http.ResponseWriter, r *http.Request) {
			file, err := plot.Assets.Open(name)
			if err != nil {
				fail(w, err)
				return
			}
			defer file.Close()
			http.ServeContent(w, r, name, time.Time{}, file)
		})
	}
	return mux
}
