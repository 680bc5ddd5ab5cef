// Package nginxtest starts a real nginx on loopback, for tests and benchmarks.
package nginxtest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/weir/weir/internal/redistest"
)

// Listen stands for the server's address in a configuration.
const Listen = "{listen}"

// frame keeps nginx to one process, and all its files in the prefix directory.
const frame = `daemon off;
master_process off;
pid nginx.pid;
error_log error.log;
events { worker_connections 4096; }
http {
access_log off;
client_body_temp_path body;
proxy_temp_path proxy;
fastcgi_temp_path fastcgi;
scgi_temp_path scgi;
uwsgi_temp_path uwsgi;
%s
}
`

// Start runs nginx until the test ends, and returns its base URL once it listens.
// config is the inside of the http block, with a server that listens on [Listen].
func Start(tb redistest.TB, config string) string {
	tb.Helper()
	dir, addr := tb.TempDir(), fmt.Sprintf("127.0.0.1:%d", redistest.FreePort(tb))
	file := filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(file, fmt.Appendf(nil, frame, strings.ReplaceAll(config, Listen, addr)), 0o600); err != nil {
		tb.Fatalf("%v", err)
	}
	program, err := exec.LookPath("nginx")
	if err != nil {
		program = "/usr/sbin/nginx" // Debian's, which is not on a user's PATH
	}
	cmd := exec.Command(program, "-p", dir, "-c", file, "-e", "error.log")
	if err := cmd.Start(); err != nil {
		tb.Fatalf("%v; install nginx 1.20 or later (apt-get install nginx)", err)
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	stop := func() {
		_ = cmd.Process.Kill()
		<-exited
	}
	tb.Cleanup(stop)

	defer time.AfterFunc(30*time.Second, stop).Stop()
	for {
		if conn, err := net.Dial("tcp", addr); err == nil {
			conn.Close()
			return "http://" + addr
		}
		select {
		case <-exited:
			log, _ := os.ReadFile(filepath.Join(dir, "error.log"))
			tb.Fatalf("nginx never listened on %s\n%s", addr, log)
		case <-time.After(5 * time.Millisecond):
		}
	}
}
