package weir_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// layers has the packages from the bottom up. A package may import those of its own layer and below.
// A name covers the packages under it too.
var layers = []struct {
	name     string
	packages []string
}{
	{"contract", []string{"store", "internal/algo", "internal/clock", "internal/storewait"}},
	{"stores", []string{"redisstore", "pgstore", "internal/remote", "internal/table", "internal/records", "examples/mapstore"}},
	{"shared", []string{"internal/shared", "internal/ticket", "internal/waitqueue"}},
	{"limiter", []string{"."}},
	{"on the limiter", []string{
		"storetest", "internal/outbound", "internal/override", "internal/policyaccess", "internal/rulekey", "internal/state",
		"internal/recharge",
	}},
	{"policy", []string{"policy"}},
	{"exchange", []string{"internal/exchange", "internal/header", "internal/history"}},
	{"doors", []string{
		"weirhttp", "weirgrpc", "weirprom", "internal/envoy", "internal/replay", "internal/rpcerror", "internal/server",
		"internal/httpdoor",
	}},
	{"programs and test helpers", []string{"cmd", "examples", "internal/testing"}},
}

// layerOf returns the lowest layer that covers a package. Any other package
// is plumbing, at -1: every layer may import it, and it may import none.
func layerOf(pkg string) int {
	for i, layer := range layers {
		if slices.ContainsFunc(layer.packages, func(name string) bool { return strings.HasPrefix(pkg+"/", name+"/") }) {
			return i
		}
	}
	return -1
}

func TestImportsPointDown(t *testing.T) {
	const module = "github.com/weir/weir"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	var all []string
	for line := range strings.Lines(string(out)) {
		var own []string // the package, then its imports from this module
		for path := range strings.FieldsSeq(line) {
			if path == module {
				own = append(own, ".")
			} else if name, ok := strings.CutPrefix(path, module+"/"); ok {
				own = append(own, name)
			}
		}
		pkg := own[0]
		all = append(all, pkg)
		for _, imported := range own[1:] {
			if layer := layerOf(imported); layer > layerOf(pkg) {
				t.Errorf("%s imports %s, of the higher layer %q; move the code, or give a new package its layer",
					pkg, imported, layers[layer].name)
			}
		}
	}
	for _, layer := range layers {
		for _, name := range layer.packages {
			if !slices.ContainsFunc(all, func(pkg string) bool { return strings.HasPrefix(pkg+"/", name+"/") }) {
				t.Errorf("layer %q has %s, which does not exist", layer.name, name)
			}
		}
	}
}
