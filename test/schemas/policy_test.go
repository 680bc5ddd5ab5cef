package schemas

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/policy/policyfile"
)

func TestSchemaAndDecoderAgreeOnValues(t *testing.T) {
	compiled := must(jsonschema.NewCompiler().Compile("../../docs/policy.schema.json"))
	good := append(manualPolicies(t), "rules: []\nshed: {}")
	for _, name := range []string{"sample.yaml", "full-sample.yaml"} {
		good = append(good, string(must(os.ReadFile("../../policy/policyfile/testdata/"+name))))
	}
	bad := []string{
		"{}", "rules: [{name: a}]", ruleWith("limt: 1/s"), ruleWith("headers: 3"), ruleWith("reserve: {high: 20}"),
		ruleWith("reserve: {top: 20%}"), ruleWith("response: {status: 99}"), ruleWith("cost: -1"), ruleWith("plans: [a]"),
		"rules: []\nshed:", "rules: []\nshed: false", "rules: []\nshed: {limit: 5}",
		"rules: []\njwt: {issuer: a}", "rules: []\nclients: {by: bearer}", "rules: []\nupstreams: [{url: a}]",
	}
	for _, text := range slices.Concat(good, bad) {
		var doc any
		if err := yaml.Unmarshal([]byte(text), &doc); err != nil {
			t.Fatal(err)
		}
		_, loadErr := policyfile.Load(save(t, text))
		schemaErr := compiled.Validate(doc)
		if want := slices.Contains(good, text); (loadErr == nil) != want || (schemaErr == nil) != want {
			t.Errorf("%s\nthe decoder says %v\nthe schema says %v", text, loadErr, schemaErr)
		}
	}
}

// manualPolicies returns the manual's examples, each made a whole policy.
func manualPolicies(t *testing.T) (policies []string) {
	for _, page := range []string{"policy.md", "identity.md"} {
		blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(must(os.ReadFile("../../docs/"+page)), -1)
		if len(blocks) == 0 {
			t.Fatalf("%s has no policy", page)
		}
		for _, block := range blocks {
			text := string(block[1])
			if strings.HasPrefix(text, "- ") {
				text = "rules:\n" + text
			} else if !strings.Contains(text, "rules:") {
				text += "rules: []\n"
			}
			policies = append(policies, text)
		}
	}
	return policies
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ruleWith(line string) string { return "rules:\n  - name: a\n    limit: 1/s\n    " + line + "\n" }

// save writes a policy in a new directory, beside the files that the manual's examples name.
func save(t *testing.T, text string) (path string) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"policy.yaml":  text,
		"clients.yaml": "- {key: k1, id: acme, plan: pro}\n",
		"secret.txt":   strings.Repeat("s", 32),
		"office.txt":   "",
		"drop.txt":     "",
		"tor.txt":      "",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "policy.yaml")
}
