// Sample stands in for your service in the guides under docs/. It has a login, and a model that
// answers as OpenAI's Chat Completions API does.
//
//	go run ./examples/sample 127.0.0.1:3000
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"time"
)

const (
	password    = "sesame"
	providerKey = "provider-key"
	completion  = `{"choices":[{"message":{"role":"assistant","content":"Hello."}}],` +
		`"usage":{"prompt_tokens":10,"completion_tokens":1000}}`
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("give the address to listen on, such as 127.0.0.1:3000")
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", greet)
	mux.HandleFunc("POST /login", login)
	mux.HandleFunc("POST /v1/chat/completions", complete)
	server := &http.Server{Addr: os.Args[1], Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func greet(w http.ResponseWriter, _ *http.Request) {
	_, _ = fmt.Fprintln(w, "The sample service is up.")
}

// login takes one password for every account.
func login(w http.ResponseWriter, r *http.Request) {
	if r.PostFormValue("password") != password {
		http.Error(w, "Wrong password.", http.StatusUnauthorized)
		return
	}
	_, _ = fmt.Fprintln(w, "Welcome.")
}

// complete gives every prompt the same answer and the same usage.
func complete(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer "+providerKey {
		http.Error(w, "Wrong provider key.", http.StatusUnauthorized)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintln(w, completion)
}
