package openai

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
)

const engineArg = "mock-engine"

// engine is a mock of vLLM and SGLang, run as a process of its own. It refuses to
// work with memory that it has given up, and its answers depend on its weights.
type engine struct {
	mu       sync.Mutex
	asleep   map[string]bool
	weights  uint32
	lost     bool
	requests int
}

func runEngine(args []string) error {
	fmt.Println("the engine starts with", args, "and dev mode", os.Getenv("VLLM_SERVER_DEV_MODE"))
	flag := func(name string) string { return args[slices.Index(args, name)+1] }
	if slices.Contains(args, "--broken") {
		return errors.New("CUDA out of memory")
	}
	if err := exec.Command("sleep", "1004").Start(); err != nil { // as its workers would be
		return err
	}
	return http.ListenAndServe(net.JoinHostPort(flag("--host"), flag("--port")), &engine{asleep: map[string]bool{}})
}

func (e *engine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if key := os.Getenv("VLLM_API_KEY") + os.Getenv("SGLANG_ADMIN_API_KEY"); slices.Contains(os.Args, "--served-model-name") && (key == "" || r.Header.Get("Authorization") != "Bearer "+key) {
		http.Error(w, "no key", http.StatusForbidden)
		return
	}
	var body struct {
		Seed      uint32
		Tags      []string
		ModelPath string `json:"model_path"`
		Kwargs    map[string]string
		TokenIDs  bool `json:"return_token_ids"`
	}
	_ = json.NewDecoder(r.Body).Decode(&body)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.requests++
	switch r.URL.Path {
	case "/health":
		if e.requests < 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	case "/sleep":
		e.asleep, e.lost = map[string]bool{"weights": true, "kv_cache": true}, e.lost || r.FormValue("level") == "2"
	case "/release_memory_occupation", "/resume_memory_occupation", "/wake_up":
		for _, tag := range append(body.Tags, r.URL.Query()["tags"]...) {
			e.asleep[tag] = r.URL.Path == "/release_memory_occupation"
		}
	case "/collective_rpc", "/update_weights_from_disk":
		file, err := os.ReadFile(filepath.Join(body.ModelPath+body.Kwargs["weights_path"], "model-00001.safetensors"))
		if err != nil || e.asleep["weights"] {
			http.Error(w, fmt.Sprint("cannot load: ", err), http.StatusBadRequest)
		}
		hash := fnv.New32()
		_, _ = hash.Write(file)
		e.weights, e.lost = hash.Sum32(), false
	case "/reset_prefix_cache":
	case "/v1/completions":
		if e.asleep["weights"] || e.asleep["kv_cache"] || e.lost || !body.TokenIDs {
			http.Error(w, "cannot generate", http.StatusBadRequest)
			return
		}
		if once := os.Getenv("CRASH_ONCE"); once != "" && e.requests > 30 && os.Mkdir(once, 0o755) == nil {
			fmt.Println("the engine's last words")
			os.Exit(3) //nolint:gocritic // a crash cleans nothing up
		}
		digit := (body.Seed ^ e.weights) % 9
		fmt.Fprintf(w, `{"choices":[{"text":"%d","prompt_token_ids":[1],"token_ids":[%d],"logprobs":{"token_logprobs":[-2.4]}}]}`, digit, digit+1)
	default:
		http.NotFound(w, r)
	}
}
