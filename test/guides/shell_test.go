package guides

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/weir/weir/internal/testing/proctest"
	"github.com/weir/weir/internal/testing/redistest"
)

// prelude ends the shell at a command that fails, and has "go build -o DIR/ PACKAGE..." link the programs that
// are already built. The other variables stand for Weir's default ports, and keep a busy machine from
// looking like an outage of Redis.
const prelude = `set -euo pipefail
exec 2>&1
go() {
	[[ "$1 $2" == "build -o" && $3 == */ ]] || { echo "unexpected: go $*"; return 1; }
	mkdir "$3"
	for package in "${@:4}"; do ln -s "$PROGRAMS/$package" "$3"; done
}
export WEIR_LISTEN=127.0.0.1:8080 WEIR_API=127.0.0.1:8081 WEIR_ADMIN=127.0.0.1:9090 WEIR_STORE_TIMEOUT=10s
`

// A shell is the reader's terminal. It starts in an empty directory, which is also its home.
type shell struct {
	t       *testing.T
	process *proctest.Process
	input   io.Writer
	read    int               // how much of the output run has returned
	ports   map[string]string // a free port for each of the guide's
}

func startShell(t *testing.T, programs string) *shell {
	cmd := exec.Command("bash")
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir, "PROGRAMS=" + programs, "GORACE=atexit_sleep_ms=0"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	sh := &shell{t: t, process: proctest.Start(t, cmd), input: input, ports: map[string]string{}}
	t.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
	sh.run(prelude)
	return sh
}

// run returns what the commands print.
func (sh *shell) run(commands string) string {
	sh.t.Helper()
	const end = "(end of step)"
	if _, err := fmt.Fprintf(sh.input, "%s\necho -n '%s'\n", sh.withFreePorts(commands), end); err != nil {
		sh.t.Fatal(err)
	}
	var output string
	sh.process.Await("to finish\n"+commands, func() (done bool) {
		output, _, done = strings.Cut(sh.process.Stdout()[sh.read:], end)
		return done
	})
	sh.read += len(output) + len(end)
	return output
}

var port = regexp.MustCompile(`(127\.0\.0\.1:|--port | -p )(\d+)`)

func (sh *shell) withFreePorts(commands string) string {
	return port.ReplaceAllStringFunc(commands, func(match string) string {
		parts := port.FindStringSubmatch(match)
		lead, number := parts[1], parts[2]
		if sh.ports[number] == "" {
			sh.ports[number] = strconv.Itoa(redistest.FreePort(sh.t))
		}
		return lead + sh.ports[number]
	})
}
