package clients

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/weir/weir/internal/testing/weirtest"
)

// python is the interpreter for which Debian packages the frameworks.
const python = "/usr/bin/python3"

var pythonEnv = []string{"PYTHONPATH=../../clients/python/src", "PYTHONDONTWRITEBYTECODE=1"}

func init() {
	for _, name := range []string{"fastapi", "flask", "django"} {
		apps = append(apps, app{name, []string{python, "python/" + name + "_app.py"}, pythonEnv})
	}
}

// TestPython runs what only the Python client has to show.
func TestPython(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"test_clients.py", "test_middleware.py", "test_wheel.py"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), python, "-m", "unittest", "discover", "-s", "python", "-p", file)
			cmd.Env = slices.Concat(os.Environ(), pythonEnv, []string{"BINARY=" + weirtest.Binary(t)})
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}
