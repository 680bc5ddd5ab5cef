package server

import (
	"io"
	"net/http"
)

// WriteHealth answers a health check. storeErr is why the shared store is down, or nil. The
// status is 200 even then: the server goes on deciding, and a restart would not bring the store back.
func WriteHealth(w http.ResponseWriter, storeErr error) {
	status := `{"status":"ok"}`
	if storeErr != nil {
		status = `{"status":"degraded","store":"unavailable"}`
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, status+"\n")
}
