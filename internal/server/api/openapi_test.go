package api

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestOpenAPIHasEveryCallAndField(t *testing.T) {
	type schema struct {
		Ref        string `yaml:"$ref"`
		Properties map[string]yaml.Node
	}
	type operation struct {
		RequestBody struct {
			Content map[string]struct{ Schema schema }
		} `yaml:"requestBody"`
	}
	var doc struct {
		Paths      map[string]struct{ Post operation }
		Components struct{ Schemas map[string]schema }
	}
	text, err := os.ReadFile("../../../docs/openapi.yaml")
	if err == nil {
		err = yaml.Unmarshal(text, &doc)
	}
	if err != nil {
		t.Fatal(err)
	}
	bodies := map[string]payload{
		"/v1/check": new(checkBody), "/v1/batch": new(batchBody), "/v1/settle": new(settleBody), "/v1/renew": new(renewBody),
	}
	for path := range newAPI(t, "", limitedTo("1/s")).(*api).posts {
		item, ok := doc.Paths[path]
		if !ok {
			t.Fatalf("the file lacks %s", path)
		}
		name := strings.TrimPrefix(item.Post.RequestBody.Content["application/json"].Schema.Ref, "#/components/schemas/")
		got := slices.Sorted(maps.Keys(doc.Components.Schemas[name].Properties))
		fields, _ := bodies[path].help()
		if want := slices.Sorted(strings.SplitSeq(fields, ", ")); !slices.Equal(got, want) {
			t.Errorf("%s: the file has %v, the code %v", path, got, want)
		}
	}
}
