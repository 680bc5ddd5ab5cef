// Package guides follows each docs/guide-*.md as a reader would, and compares what it sees with what the guide shows.
package guides

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testing/proctest"
	"github.com/weir/weir/internal/testing/weirtest"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

func TestGuides(t *testing.T) {
	programs := buildPrograms(t)
	for _, name := range []string{"api", "login", "llm", "fleet"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sh := startShell(t, programs)
			for _, step := range readSteps(t, "../../docs/guide-"+name+".md") {
				if got := step.run(sh); !step.shows(got) {
					t.Fatalf("%s\nprinted\n%s\nbut the guide shows\n%s", step.commands, got, step.output)
				}
			}
			// If a program still runs, wait does not return.
			if left := sh.run(`wait; ls -A "$HOME"`); left != "" {
				t.Errorf("the guide leaves behind\n%s", left)
			}
		})
	}
}

// buildPrograms returns a directory with each program that a guide may build, under its package's path.
func buildPrograms(t *testing.T) string {
	dir := t.TempDir()
	sample := exec.Command("go", "-C", "../..", "build", "-buildvcs=false", "-o", dir+"/examples/sample", "./examples/sample")
	if out, err := sample.CombinedOutput(); err != nil {
		t.Fatalf("building the sample service: %v\n%s", err, out)
	}
	if err := os.Symlink(filepath.Dir(weirtest.Binary(t)), dir+"/cmd"); err != nil {
		t.Fatal(err)
	}
	return dir
}

// A step is a block of sh, and the block of text after it. With no such text, the commands must print nothing.
type step struct{ commands, output string }

var fencedBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

func readSteps(t *testing.T, path string) (steps []step) {
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	previous := ""
	for _, block := range fencedBlock.FindAllStringSubmatch(string(page), -1) {
		switch language, text := block[1], block[2]; {
		case language == "sh":
			steps = append(steps, step{commands: text})
		case language == "text" && previous == "sh":
			steps[len(steps)-1].output = text
		default:
			t.Fatalf("this block is neither commands nor their output:\n%s", block[0])
		}
		previous = block[1]
	}
	if len(steps) == 0 {
		t.Fatalf("%s has no commands", path)
	}
	return steps
}

// run returns what the step prints. A lone "weir usage" changes nothing, and is repeated until it agrees with
// the guide: unlike a reader, this test can look before the last charges have reached the store.
func (s step) run(sh *shell) string {
	line := strings.TrimSpace(s.commands)
	if !strings.HasPrefix(line, "./weir usage ") || strings.Contains(line, "\n") {
		return sh.run(s.commands)
	}
	for deadline := time.Now().Add(proctest.Patience); ; time.Sleep(50 * time.Millisecond) {
		if output := sh.run(line + ` || echo "exit status $?"`); s.shows(output) || time.Now().After(deadline) {
			return output
		}
	}
}

// shows reports whether the guide shows this output. Columns may differ in width, and "..." stands for a
// length of time.
func (s step) shows(output string) bool {
	pattern := strings.ReplaceAll(regexp.QuoteMeta(squeeze(s.output)), `\.\.\.`, `(\d+ ?(h|min|m|s|d|days?) ?)+`)
	return regexp.MustCompile("^" + pattern + "$").MatchString(squeeze(output))
}

var blanks = regexp.MustCompile(`[ \t]+`)

func squeeze(text string) string {
	return blanks.ReplaceAllString(strings.ReplaceAll(strings.TrimSpace(text), "\r", ""), " ")
}
